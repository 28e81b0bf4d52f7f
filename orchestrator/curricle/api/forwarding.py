"""Calling a verb on a cluster's head, for a folder that only the cluster sees. Both ends of the call are here."""

import base64
import inspect
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from curricle.api.clusters import logs, stop
from curricle.api.folders import status
from curricle.api.results import compare, export, figure, report
from curricle.folder.status import TrialStatus
from curricle.jobs.replies import Ended, Printed, Reply, Returned, Wrote
from curricle.jobs.submissions import elsewhere
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record, locate

P = ParamSpec("P")
R = TypeVar("R")


def _encode_table(table: Any) -> list[str]:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return [base64.b64encode(sink.getvalue()).decode()]


def _decode_table(values: Iterator[str]) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(base64.b64decode("".join(values))).read_all()


@dataclass(frozen=True)
class Forwarded:
    """A verb that can be called on a head, and how its result travels as a series of JSON values."""

    verb: Callable[..., Any]
    encode: Callable[[Any], Any]
    decode: Callable[[Iterator[Any]], Any] | None
    """None if the result is the path of the file `out`."""


VERBS = {
    "status": Forwarded(status, lambda trials: map(vars, trials), lambda rows: [TrialStatus(**row) for row in rows]),
    "logs": Forwarded(logs, iter, iter),
    "stop": Forwarded(stop, lambda stopped: [stopped], lambda values: list(values).pop()),
    "export": Forwarded(export, _encode_table, _decode_table),
    "compare": Forwarded(compare, _encode_table, _decode_table),
    "figure": Forwarded(figure, lambda _: [], None),
    "report": Forwarded(report, lambda _: [], None),
}


def on_cluster(verb: Callable[P, R], address: str | None = None) -> Callable[P, R]:
    """Returns a form of `verb` that also reads a folder that only a cluster sees, by running on that cluster's head.

    It takes and returns what `verb` does, and a file `out` is written on this machine:

        curricle.on_cluster(curricle.export)("/sweeps/study", "summary", out="summary.csv")

    Args:
        verb: `status`, `logs`, `stop`, `export`, `compare`, `figure` or `report`.
        address: The URL of Ray's dashboard. By default the call runs here if this machine sees the folder, and
            otherwise where the folder was submitted.
    """
    name = next((name for name, forwarded in VERBS.items() if forwarded.verb is verb), None)
    if name is None:
        raise InputError(f"on_cluster takes one of the functions {', '.join(VERBS)}")

    @wraps(verb)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments = dict(inspect.signature(verb).bind(*args, **kwargs).arguments)
        folder = arguments["folder"]
        several = isinstance(folder, Sequence) and not isinstance(folder, str)
        roots = [locate(path) for path in (folder if several else [folder])]
        cluster = address or next(filter(None, map(elsewhere, roots)), None)
        if not cluster:
            return verb(*args, **kwargs)
        arguments["folder"] = list(map(str, roots)) if several else str(roots[0])
        return _call(cluster, name, arguments)

    return call


def _call(address: str, name: str, arguments: Record) -> Any:
    out = Path(arguments["out"]) if arguments.get("out") else None
    if out:
        if not out.absolute().parent.is_dir():
            raise InputError(f"{out}: there is no folder {out.parent}")
        if out.is_dir():
            raise InputError(f"{out}: expected a file, and this is a folder")
        arguments = arguments | {"out": out.name}
    values = _returned_values(address, {"verb": name, "arguments": arguments}, out)
    if decode := VERBS[name].decode:
        return decode(values)
    list(values)  # the file is written as the replies are read
    return out


def _returned_values(address: str, request: Record, out: Path | None) -> Iterator[Any]:
    """Sends a request, and yields the values of its result. The job is stopped if the caller gives up."""
    from curricle.jobs.request import RemoteError, RemoteRequest

    sent = RemoteRequest(address, request)
    try:
        for reply in sent.replies():
            if isinstance(reply, Returned):
                yield reply.value
            elif isinstance(reply, Printed) and reply.text.strip():
                echo(reply.text.removesuffix("\n"))
            elif isinstance(reply, Wrote) and out:
                out.write_bytes(base64.b64decode(reply.content))
            elif isinstance(reply, Ended) and reply.status:
                raise RemoteError(reply)
    except (KeyboardInterrupt, GeneratorExit):
        sent.cancel()
        raise


def answer(name: str, arguments: Record) -> Iterator[Reply]:
    """Calls a verb on the head, and yields the replies that carry its result and its file."""
    forwarded = VERBS[name]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        yield from map(Returned, forwarded.encode(forwarded.verb(**arguments)))
        if out := arguments.get("out"):
            yield Wrote(base64.b64encode(Path(out).read_bytes()).decode())
