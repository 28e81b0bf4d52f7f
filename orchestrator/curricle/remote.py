"""The Ray job on a cluster's head: it carries out one request, and replies on standard output."""

import base64
import io
import json
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from curricle.api import clusters, sweeps
from curricle.cli import guarded, main
from curricle.cluster.protocol import NodeRequirements
from curricle.jobs.bundle import unbundle_sweep
from curricle.jobs.request import REQUEST, reply
from curricle_trainers.storage.files import Record

OUTPUT = sys.stdout


class Stream(io.StringIO):
    """A standard stream that sends its text to the sender, and is a terminal if the sender's is."""

    encoding = "utf-8"

    def __init__(self, name: str, terminal: bool) -> None:
        super().__init__()
        self._name, self._terminal = name, terminal

    def isatty(self) -> bool:
        return self._terminal

    def write(self, text: str) -> int:
        if text + "":  # click tells a text stream by its refusing bytes
            _reply(**{self._name: text})
        return len(text)


def _reply(**message: object) -> None:
    with redirect_stdout(OUTPUT):
        reply(**message)


def _command(arguments: list[str], file: str | None) -> None:
    """A command of the sender's, on a folder that only the cluster sees."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            main([*arguments, *(["--out", file] if file else [])])
        finally:
            if file and Path(file).is_file():
                _reply(file=base64.b64encode(Path(file).read_bytes()).decode())


def _carry_out(request: Record) -> None:
    if request["verb"] == "command":
        return _command(request["arguments"], request["file"])
    address = os.environ["RAY_ADDRESS"]
    if request["verb"] == "doctor":
        needs = NodeRequirements(**request["needs"])
        return _reply(checks=[vars(check) for check in clusters.examine_nodes(needs, request["out"], address)])
    if request["verb"] == "resume":
        result = sweeps.resume(request["out"], address=address, **request["options"])
    else:
        source = unbundle_sweep(request["source"], Path.cwd())
        result = sweeps.run_source(source, request["out"], address=address, **request["options"])
    sys.exit(0 if result.stopped == "stop" else result.exit_status)


if __name__ == "__main__":
    request, status = json.loads(Path(REQUEST).read_bytes()), 0
    Path(REQUEST).unlink()
    os.environ.update(request.get("credentials", {}))
    del os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"]  # or every node would unpack the upload, credentials and all
    widths = request.get("widths", {})
    if width := widths.get("out") or widths.get("err"):
        os.environ["COLUMNS"] = str(width)
    out, err = (Stream(name, bool(widths.get(name))) for name in ("out", "err"))
    try:
        with redirect_stdout(out), redirect_stderr(err), guarded():
            _carry_out(request)
    except SystemExit as ending:
        status = int(ending.code or 0)
    _reply(status=status)
    sys.exit(status)
