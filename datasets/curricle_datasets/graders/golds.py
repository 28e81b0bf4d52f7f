"""How a ground truth that is more than one text is held in `Problem.answer`, which is always text.

| Ground truth | `Problem.answer` |
|---|---|
| None | The empty text |
| A list | `{"any_of": [...]}` |
| An object | Its JSON |
"""

import json
from contextlib import suppress
from typing import Any

_OPENING = '{"any_of": ['


def as_text(truth: object) -> str:
    """Returns the text that holds a ground truth."""
    if not isinstance(truth, dict | list | tuple):
        return "" if truth is None else str(truth)
    return json.dumps({"any_of": truth} if isinstance(truth, list | tuple) else truth, default=str)


def listed(answer: str) -> list[Any] | None:
    """Returns the list that a problem's answer holds, or None if it holds none."""
    if answer.startswith(_OPENING):
        with suppress(ValueError, RecursionError):
            if len(held := json.loads(answer)) == 1:
                return list(held["any_of"])
    return None


def accepted(answer: str) -> list[str]:
    """Returns the answers that are right, of which there is at least one. SFT teaches the first."""
    return [as_text(one) for one in listed(answer) or [answer]]
