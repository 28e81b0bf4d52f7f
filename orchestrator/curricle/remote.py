"""The Ray job on a cluster's head: it carries out one request, and replies on standard output."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

from curricle.api import clusters, forwarding, sweeps
from curricle.cli.errors import explain
from curricle.cluster.protocol import NodeRequirements
from curricle.execution.options import RunOptions
from curricle.folder.records import Folder
from curricle.jobs.bundle import unbundle_sweep
from curricle.jobs.replies import Ended, Printed, Reply, Returned, Started, format_reply
from curricle.jobs.request import REQUEST
from curricle_trainers.storage.files import Record

OUTPUT = sys.stdout


class ReplyStream(io.StringIO):
    """A standard stream whose text goes to the sender."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        if text:
            _send(Printed(text))
        return len(text)


def _send(reply: Reply) -> None:
    OUTPUT.write(format_reply(reply) + "\n")
    OUTPUT.flush()


def _carry_out(request: Record) -> int:
    """Does what a request asks, and returns the job's exit status."""
    verb = request["verb"]
    if verb in forwarding.VERBS:
        for reply in forwarding.answer(verb, request["arguments"]):
            _send(reply)
        return 0
    address, out = os.environ["RAY_ADDRESS"], request["out"]
    if verb == "doctor":
        checks = clusters.check_nodes(NodeRequirements(**request["requirements"]), out, address)
        _send(Returned([vars(check) for check in checks]))
        return 0
    options = RunOptions(**request["options"] | {"address": address})
    on_start = partial(_send, Started())
    if verb == "resume":
        result = sweeps.resume_folder(Folder(out), request["overrides"], request["where"], options, on_start)
    else:
        source = unbundle_sweep(request["source"], Path.cwd())
        result = sweeps.run_sweep_file(source, out, request["where"], request["share"], options, on_start=on_start)
    return 0 if result.stopped == "stop" else result.exit_status


def main() -> None:
    """Reads the request from the job's working directory, carries it out, and exits with its status."""
    request = json.loads(Path(REQUEST).read_bytes())
    Path(REQUEST).unlink()
    os.environ.update(request.get("credentials", {}))
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    del os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"]  # or every node would unpack the upload, credentials and all
    try:
        with redirect_stdout(ReplyStream()), redirect_stderr(ReplyStream()):
            ending = Ended(_carry_out(request))
    except Exception as error:
        ending = Ended(*explain(error))
    _send(ending)
    sys.exit(ending.status)


if __name__ == "__main__":
    main()
