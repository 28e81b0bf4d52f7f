"""Runs the current command on a cluster's head, when only the cluster sees its folder."""

import base64
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from curricle.jobs.submissions import elsewhere
from curricle.terminal.messages import echo
from curricle.terminal.streams import width_of
from curricle.terminal.text import inert
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import locate

Address = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read DIR on this cluster. Default: where it was submitted, if need be."),
]


def forward_to_cluster(folders: Sequence[Path], address: str | None, out: Path | None = None) -> None:
    """Returns if the command should run here, and otherwise ends it. `out` is the file that it writes."""
    roots = [locate(folder) for folder in folders]
    address = address or next(filter(None, map(elsewhere, roots)), None)
    if not address:
        return
    from curricle.jobs.request import RemoteRequest

    if out and not out.absolute().parent.is_dir():
        raise InputError(f"{out}: there is no folder {out.parent}")
    names = dict(zip(folders, map(str, roots), strict=True))
    arguments = [names.get(Path(word), word) for word in _without("--address", sys.argv[1:])]
    request = {"verb": "command", "arguments": arguments, "file": out and out.name}
    remote_request = RemoteRequest(
        address, request | {"widths": {"out": width_of(sys.stdout), "err": width_of(sys.stderr)}}
    )
    try:
        for reply in remote_request.replies():
            print(reply.get("out", ""), end="", flush=True)
            print(inert(reply.get("err", "")), end="", file=sys.stderr)
            if out and "file" in reply:
                out.write_bytes(base64.b64decode(reply["file"]))
                echo(f"Fetched it to {out}")
    except (KeyboardInterrupt, BrokenPipeError):
        remote_request.cancel()
        raise
    raise typer.Exit(reply["status"])


def _without(option: str, words: list[str]) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if option not in (before, word.partition("=")[0])]
