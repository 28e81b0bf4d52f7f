"""Publishing a sweep folder to MLflow, and serving its UI."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from curricle.api.folders import pack
from curricle.execution.signals import Stop
from curricle.folder.lease import Lease
from curricle.folder.records import Folder
from curricle.redaction import redact
from curricle.terminal.messages import echo
from curricle.tracking import database
from curricle.tracking.process import QUIET, Tracking, TrackingError
from curricle.tracking.uris import check_driver, with_driver
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import is_remote


def sync(folder: str | Path, *, uri: str | None = None) -> None:
    """Brings MLflow up to date with a sweep folder, from nothing if need be. `uri` replaces its `tracking.uri`."""
    opened = Folder(folder)
    if is_remote(opened.root) and not (uri or opened.source().tracking_uri):
        raise InputError(
            f"{folder}: a folder on S3 has no MLflow database of its own. Give --uri, or use `curricle ui`"
        )
    check_driver(uri or opened.source().tracking_uri)
    with (
        Lease(opened.root, "sync"),
        Tracking(opened.root, uri or opened.source().tracking_uri, echo) as tracking,
    ):
        if error := tracking.finish(timeout=None):
            raise TrackingError(f"MLflow was not updated: {error}")


def ui(folder: str | Path, *, port: int = 5000) -> int:
    """Serves a folder's MLflow UI on loopback at `port` until interrupted, and returns the server's exit status."""
    opened = Folder(folder)
    if (uri := opened.source().tracking_uri) and uri.startswith(("http", "databricks")):
        echo(f"This sweep's runs are at {redact(uri)}")
        return 0
    check_driver(uri)
    if not uri and (is_remote(opened.root) or not os.access(opened.root, os.W_OK)):  # MLflow writes even to show
        with TemporaryDirectory() as copy:
            pack(folder, copy)
            return ui(copy, port=port)
    if not uri:
        if not database.verify(opened.root / layout.MLFLOW_DATABASE):
            sync(folder)
        database.relocate(opened.root)
    echo(f"MLflow is starting at http://127.0.0.1:{port}{'' if uri else database.page(opened.root)}\nCtrl-C stops it.")
    server = [sys.executable, "-P", "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    store = {
        "MLFLOW_BACKEND_STORE_URI": with_driver(uri) if uri else database.uri(opened.root / layout.MLFLOW_DATABASE)
    }
    return _serve(
        [*server, "--no-serve-artifacts"], os.environ | QUIET | store | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    )


def _serve(command: list[str], environment: dict[str, str]) -> int:
    with Stop(None) as stop:
        server = subprocess.Popen(command, env=environment, start_new_session=True)
        while not stop.reason:
            with suppress(subprocess.TimeoutExpired):
                return server.wait(0.2)
        os.killpg(server.pid, signal.SIGTERM)  # with its workers
        server.wait()
        return 0
