"""Starts a private Ray, or a driver on a running cluster, in a process session of its own, and ends all of it.

Apart from the caller, Ray gets its own environment and misses the terminal's signals, so a stop is orderly.
"""

import os
import re
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Self

import psutil

from curricle.cluster.environment import USER_HOME
from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.scheduling.resources import Cluster, JobResult
from curricle_datasets.core.errors import InputError
from curricle_trainers.runtime import Heartbeat

STOP = "stop"
CONNECTED = "connected"
ATTACH_SECONDS = 25.0
ATTACHING = "Run this on one of the cluster's nodes, with the head's HOST:PORT (6379 by default)."
TOKEN = "Put it in RAY_AUTH_TOKEN, or in the file RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."

TUNE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # The sweep folder is the record, so Tune keeps none.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",
}


def private_ray(home: Path) -> dict[str, str]:
    """Returns the environment of a Ray that listens on loopback only, and contacts nobody."""
    # Ray asks cloud metadata services where it is, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        USER_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        "RAY_worker_niceness": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
    }


def _attaching() -> dict[str, str]:
    return {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}


def _check_reachable(address: str) -> None:
    """Refuses an address at which nothing listens. Ray itself would try it for minutes."""
    if address == "auto":
        return
    if not (match := re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)):
        hint = " For a dashboard's URL, use `curricle submit`." if address.startswith("http") else ""
        raise InputError(f"--address {address}: expected a Ray head's HOST:PORT, or auto.{hint}")
    try:
        socket.create_connection((match[1], int(match[2])), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"--address {address}: nothing answers there ({error}). {ATTACHING}") from None


class RayDied(RuntimeError):
    """The Tune process, or its Ray, ended or never started."""


def kill_session(leader: int, home: Path) -> None:
    """Kills every other process of the session that `leader` began, and deletes Ray's files."""
    for _ in range(5):  # a process may start another as it is killed
        members = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == leader and process.pid != os.getpid():
                    process.kill()
                    if process.status() != psutil.STATUS_ZOMBIE:
                        members.append(process)
        if not members:
            break
        psutil.wait_procs(members, timeout=0.2)
    shutil.rmtree(home, ignore_errors=True)


class TuneProcess:
    """The runner's handle on the child process that holds Ray and Tune. It lives for one `with` block."""

    def __init__(self, setup: ClusterSetup) -> None:
        self._setup = setup

    def __enter__(self) -> Self:
        if self._setup.address:
            _check_reachable(self._setup.address)
        # Not TMPDIR, which may be too long for the paths of Ray's sockets.
        self._home = Path(tempfile.mkdtemp(prefix="curricle-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
        self._connection, theirs = Pipe()
        with (self._home / "tune.log").open("w") as log, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "curricle.cluster", str(theirs.fileno()), self._home],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | TUNE | (_attaching() if self._setup.address else private_ray(self._home)),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.send(self._setup)
        return self

    def cluster(self) -> Cluster:
        """Returns the cluster, once Ray is up and its nodes have been checked."""
        address, began = self._setup.address, time.monotonic()
        while (message := self.receive(timeout=0.2)) is None:
            if address and time.monotonic() - began > ATTACH_SECONDS:
                raise InputError(f"--address {address}: no Ray head answered in {ATTACH_SECONDS:g} s. {ATTACHING}")
        if message != CONNECTED:
            cause = " ".join(str(message).split())[:300]
            if not address:
                raise RayDied(f"Ray did not start: {cause}")
            if re.search("token|authenticat", cause, re.IGNORECASE):
                raise InputError(f"--address {address}: the cluster's token is wrong or missing. {TOKEN}")
            raise InputError(f"--address {address}: could not attach ({cause}). {ATTACHING}")
        while not isinstance(message := self.receive(timeout=0.2), Cluster):
            pass
        return message

    def __exit__(self, *_: object) -> None:
        kill_session(self._process.pid, self._home)
        self._process.wait()
        self._connection.close()

    def send(self, message: ClusterSetup | JobRequest | str) -> None:
        """Sends the setup, a job to run, or `STOP`."""
        with suppress(ConnectionError):  # the next `receive` reports it
            self._connection.send(message)

    def receive(self, timeout: float) -> str | Cluster | tuple[int, Heartbeat | JobResult] | None:
        """Returns the next message, or None after `timeout` seconds. Raises RayDied if the process is gone.

        Once Ray is up, each message is a job's number with its heartbeat or its result.
        """
        with suppress(EOFError, ConnectionError):
            if self._connection.poll(timeout):
                return self._connection.recv()
            if self._process.poll() is None:
                return None
        log = self._home / "tune.log"
        said = log.read_text(errors="replace").strip().splitlines()[-3:] if log.exists() else []
        raise RayDied(" ".join(["Ray stopped unexpectedly.", *said]))
