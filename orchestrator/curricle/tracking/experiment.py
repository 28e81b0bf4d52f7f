"""Finds a folder's experiment and runs in a store, whatever has been renamed or deleted there."""

from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType

from curricle.folder.records import Folder
from curricle_trainers.storage import layout

MAX_EXPERIMENTS = 100
"""Databricks searches this many experiments at a time, at most."""


def open_experiment(client: MlflowClient, folder: Folder, sweep: str, uri: str) -> tuple[str, list[Any]]:
    """Returns the id of the experiment that has the folder's runs, or else of one named for the sweep, and the runs."""
    name = f"/Shared/{sweep.replace('/', '_')}" if uri.startswith("databricks") and not sweep.startswith("/") else sweep
    named = client.get_experiment_by_name(name)
    # The newest thousand, among which a renamed sweep finds its runs.
    known = {own.experiment_id: own for own in (*client.search_experiments(), *filter(None, [named]))}
    runs = _search(client, list(known), folder.id)
    home = next((known[run.info.experiment_id] for run in runs if "curricle.sweep" in run.data.tags), named)
    if home is None:
        location = None if uri.startswith(("http", "databricks")) else (folder.root / layout.MLFLOW_ARTIFACTS).as_uri()
        return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"}), runs
    if home.lifecycle_stage == "deleted":
        client.restore_experiment(home.experiment_id)
        runs = _search(client, list(known), folder.id)
    return home.experiment_id, runs


def _search(client: MlflowClient, experiments: list[str], folder: str) -> list[Any]:
    query, runs = f"tags.`curricle.folder` = '{folder}'", []
    for start in range(0, len(experiments), MAX_EXPERIMENTS):
        search = partial(client.search_runs, experiments[start : start + MAX_EXPERIMENTS], query, ViewType.ALL)
        runs += (page := search())
        while page.token:
            runs += (page := search(page_token=page.token))
    return runs
