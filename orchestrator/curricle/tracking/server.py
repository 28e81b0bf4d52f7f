"""MLflow's own server, on loopback, in a process that says nothing unless it fails."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryFile
from typing import Self

from curricle.tracking.process import QUIET, TrackingError
from curricle.tracking.uris import without_login
from curricle.tracking.views import VIEW
from curricle_datasets.core.errors import InputError

HOST = "127.0.0.1"
STOP_SECONDS = 10


def check_port(port: int) -> None:
    """Raises InputError if a server could not listen at this port."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"port {port} cannot be used ({reason}). Choose another with --port") from None


class Server:
    """The server of one store, as a context manager: it starts on entry and is ended on exit."""

    def __init__(self, uri: str, port: int) -> None:
        self._uri, self._port = uri, port

    def __enter__(self) -> Self:
        check_port(self._port)
        options = [f"--host={HOST}", f"--port={self._port}", "--workers=1", "--no-serve-artifacts"]
        settings = {"MLFLOW_BACKEND_STORE_URI": self._uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._log = TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mlflow", "server", *options, "--uvicorn-opts=--no-access-log"],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | QUIET | settings,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)  # with its workers
            try:
                self._process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self, seconds: float) -> None:
        """Waits for a while. Raises TrackingError, with the server's last words, if it ends."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(seconds)
            self._log.seek(0)
            said = "\n".join(self._log.read().decode(errors="replace").strip().splitlines()[-5:])
            raise TrackingError(f"MLflow's server ended with status {status}:\n{without_login(said, self._uri)}")

    def experiments(self, folder: str) -> list[str] | None:
        """Returns the ids of the experiments whose views show this folder, or None until the server answers."""
        query = json.dumps({"max_results": 1, "filter": f"tags.`{VIEW}trials` LIKE '%{folder}%'"})
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, self._port, timeout=5)) as connection:
            connection.request(
                "POST", "/api/2.0/mlflow/experiments/search", query, {"Content-Type": "application/json"}
            )
            answer = connection.getresponse()
            found = json.load(answer).get("experiments", []) if answer.status == 200 else []
            return [experiment["experiment_id"] for experiment in found]
        return None

    def link(self, experiment: str | None, view: str = "trials") -> str:
        """Returns the address of an experiment's view, or with None of the UI's first page, which is about tracing."""
        page = f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={view}"
        return f"http://{HOST}:{self._port}/{page if experiment else ''}"
