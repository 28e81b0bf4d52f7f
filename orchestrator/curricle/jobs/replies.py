"""The replies of a Ray job to its sender. Each is one marked line of JSON in the job's output."""

import json
from dataclasses import dataclass
from typing import Any, get_args

MARK = "curricle: "
"""Begins each line of the job's output that is a reply."""


@dataclass(frozen=True)
class Printed:
    """Text that the job printed. It is for the user, and is never parsed."""

    text: str


@dataclass(frozen=True)
class Started:
    """The run has passed its checks, and its jobs are about to start."""


@dataclass(frozen=True)
class Returned:
    """What a verb returned, as JSON. An iterator sends one for each item."""

    value: Any


@dataclass(frozen=True)
class Wrote:
    """The file that a verb wrote, in base64."""

    content: str


@dataclass(frozen=True)
class Ended:
    """The last reply: the job's exit status, and the error that ended it, if one did."""

    status: int
    error: str | None = None


Reply = Printed | Started | Returned | Wrote | Ended
KINDS = {kind.__name__: kind for kind in get_args(Reply)}


def format_reply(reply: Reply) -> str:
    """Returns the line that carries a reply."""
    return MARK + json.dumps({"kind": type(reply).__name__} | vars(reply))


def parse_reply(line: str) -> Reply | None:
    """Returns the reply on a line, or None for Ray's own output. Raises KeyError for an unknown kind."""
    if not line.startswith(MARK):
        return None
    fields = json.loads(line.removeprefix(MARK))
    return KINDS[fields.pop("kind")](**fields)
