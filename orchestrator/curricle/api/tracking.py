"""Publishing a sweep folder to MLflow, and serving its UI."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from curricle.api.folders import pack
from curricle.execution.signals import Stop
from curricle.folder.lease import Lease, holder
from curricle.folder.records import Folder
from curricle.redaction import redact
from curricle.terminal.messages import echo
from curricle.tracking import database
from curricle.tracking.process import DATABASE, Progress, Tracking, TrackingError
from curricle.tracking.server import Server, check_port
from curricle.tracking.uris import check_driver, find_sqlite, with_driver
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import is_remote

PROGRESS_SECONDS = 5.0
VIEW_SECONDS = 60.0
"""How long `ui` waits for the views of a run that has only just begun."""


def sync(folder: str | Path, *, uri: str | None = None) -> None:
    """Brings MLflow up to date with a sweep folder, from nothing if need be. `uri` replaces its `tracking.uri`."""
    opened = Folder(folder)
    uri = uri or _store_of(opened)
    if is_remote(opened.root) and not uri:
        raise InputError(
            f"{folder}: a folder on S3 has no MLflow database of its own. Give --uri, or use `curricle ui`"
        )
    check_driver(uri)
    _sync(opened, uri, lambda *_: None)


def ui(folder: str | Path, *, port: int = 5000) -> int:
    """Brings MLflow up to date with a folder, and serves its UI on loopback at `port`. Returns 0 once interrupted."""
    opened = Folder(folder)
    if (uri := _store_of(opened)) and uri.startswith(("http", "databricks")):
        echo(f"This sweep's runs are at {redact(uri)}")
        return 0
    check_driver(uri)
    check_port(port)
    if not uri and (is_remote(opened.root) or not os.access(opened.root, os.W_OK)):  # MLflow writes even to show
        echo("MLflow cannot write in this folder, so it shows a temporary copy. Your notes there are not kept.")
        with TemporaryDirectory() as copy:
            pack(folder, copy)
            return ui(copy, port=port)
    _catch_up(opened, uri)
    echo("Starting MLflow's server")
    with Stop(None) as stop, Server(with_driver(uri) if uri else database.uri(opened.root / DATABASE), port) as server:
        found, deadline = None, time.monotonic() + VIEW_SECONDS
        while not (stop.reason or found or (found == [] and time.monotonic() > deadline)):
            server.wait(0.5)
            found = server.experiments(opened.id)
        if found:
            means = server.link(found[0], "curves") + "&compareRunsMode=CHART"
            echo(f"Trials:\n{server.link(found[0])}\nMeans over seeds:\n{means}\nCtrl-C stops it.")
        elif not stop.reason:
            echo(f"MLflow has no view of this sweep yet:\n{server.link(None)}\nCtrl-C stops it.")
        while not stop.reason:
            server.wait(0.2)
    return 0


def _store_of(folder: Folder) -> str | None:
    source = folder.source()
    return source.tracking_uri and find_sqlite(source.tracking_uri, source.directory)


def _sync(folder: Folder, uri: str | None, progress: Progress) -> None:
    with Lease(folder.root, "sync"), Tracking(folder.root, uri, echo) as tracking:
        if error := tracking.follow(progress):
            raise TrackingError(f"MLflow was not updated: {error}")


def _catch_up(folder: Folder, uri: str | None) -> None:
    """Syncs a folder, unless a run is publishing it. Then it waits until there is a database to serve."""
    if not is_remote(folder.root) and not os.access(folder.root, os.W_OK):
        echo("warning: this folder is read-only, so MLflow is shown as it is, and may be behind")
        return
    told = False
    while lease := holder(folder.root):
        if lease["run"] is not None and (uri or database.verify(folder.root / DATABASE)):
            echo(f"`curricle {lease['purpose']}` is at work here, and MLflow follows it as it goes.")
            return
        if not told:
            echo(f"Waiting for `curricle {lease['purpose']}`, process {lease['pid']} on {lease['host']}")
        told = True
        time.sleep(0.5)
    last = time.monotonic()

    def progress(what: str, done: int, total: int) -> None:
        nonlocal last
        if total == 1 or time.monotonic() - last > PROGRESS_SECONDS:
            echo(f"  {what}: {done:,} of {total:,}" if total > 1 else f"  {what}")
            last = time.monotonic()

    echo("Bringing MLflow up to date with the folder")
    _sync(folder, uri, progress)
