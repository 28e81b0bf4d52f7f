"""Runs the publisher in a process of its own, so that nothing MLflow does can hold up training."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from curricle_trainers.storage import layout
from curricle_trainers.storage.files import is_remote

DATABASE = layout.MLFLOW_DATABASE
SET_ASIDE = "mlflow.damaged-*.db"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Without these MLflow contacts outside hosts."""
RETRY_SECONDS = 20.0
PROGRESS = "progress:"
"""Begins a line in which the publisher says how far it is."""
Progress = Callable[[str, int, int], None]
"""Is told what is being published, how many of them are done, and how many there are."""


class TrackingError(RuntimeError):
    """MLflow could not be brought up to date."""


class Tracking:
    """The publisher's process, as a context manager: it starts on entry and is ended on exit."""

    def __init__(self, root: Path, uri: str | None, warn: Callable[[str], None]) -> None:
        self._root, self._uri, self._warn = root, uri, warn
        self._failed_at: float | None = None
        self._error = ""
        self._off = is_remote(root) and not uri
        """SQLite cannot live on S3. `curricle ui` builds it on the user's machine."""

    def __enter__(self) -> Self:
        if not self._off:
            self._known_aside = self._aside()
            self._start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._off:
            self._end()
            for path in self._aside() - self._known_aside:
                self._warn(f"{DATABASE} was damaged, so it is rebuilt. The old one, with any notes, is now {path}")

    def _aside(self) -> set[Path]:
        return set() if self._uri else set(self._root.glob(SET_ASIDE))

    def poll(self) -> None:
        """Starts the publisher again a while after it has failed."""
        if self._off:
            return
        if self._failed_at is None and self._process.poll() is not None:
            self._failed_at, known = time.monotonic(), self._error
            self._end()
            if not known:
                self._warn(f"MLflow is not being updated ({self._error}). Training goes on, and it will catch up.")
        elif self._failed_at is not None and time.monotonic() - self._failed_at > RETRY_SECONDS:
            self._start()

    def finish(self, timeout: float | None) -> str | None:
        """Publishes what is left. Returns the reason if that fails, and otherwise None."""
        if self._off:
            return None
        deadline = timeout and time.monotonic() + timeout
        for fresh in (self._process.poll() is not None, True):
            if fresh:
                self._end()
                self._start()
            self._send("finish")
            try:
                if self._process.wait(deadline and deadline - time.monotonic()) == 0:
                    return None
            except subprocess.TimeoutExpired:
                return f"no answer in {timeout:g} s"
            if fresh:
                break
        self._end()
        return self._error

    def follow(self, progress: Progress) -> str | None:
        """Does as `finish` with no timeout, for a publisher that has just started, and reports its progress."""
        assert self._process.stdout
        self._send("watch")
        self._send("finish")
        said = "its process was killed"
        for line in (line.decode(errors="replace").strip() for line in self._process.stdout):
            if line.startswith(PROGRESS):
                progress(*json.loads(line.removeprefix(PROGRESS)))
            else:
                said = line
        return said if self._process.wait() else None

    def _start(self) -> None:
        retries = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "curricle.tracking", str(self._root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=retries | os.environ | QUIET | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,  # so that Ctrl-C leaves it to record the stop
        )
        self._failed_at = None
        self._send(self._uri)  # not as an argument, which other users could read

    def _send(self, message: str | None) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps(message).encode() + b"\n")

    def _end(self) -> None:
        if self._process.stdout and not self._process.stdout.closed:
            self._process.kill()
            said = self._process.communicate()[0].decode(errors="replace").strip()
            self._error = said.splitlines()[-1] if said else "its process was killed"
