"""Reads the action in a completion. Literals are parsed, and nothing is executed."""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from curricle_datasets.gui.actions import DIRECTIONS, NO_TEXT, WRITING
from curricle_datasets.gui.gold import Point

MAX_ANSWER_CHARACTERS = 10_000
"""The most characters of an answer that are read. Python's parser needs memory in proportion."""

_NUMBER = r"\s*(\d{1,9}(?:\.\d+)?)\s*"
_POINT = re.compile(rf"""["']point["']\s*:\s*[\[(]{_NUMBER},{_NUMBER}[\])]""")
_ACTION = re.compile(r"""["']action["']\s*:\s*["']([\w/]+)["']""")
_TEXT = re.compile(r"""["']input_text["']\s*:\s*(["'])(.*?)\1\s*(?:[,}]|$)""")


@dataclass(frozen=True)
class Reply:
    """The action that a model wrote, as far as it could be read."""

    action: str | None = None
    point: Point | None = None
    """The point, in the model's frame."""
    text: str = NO_TEXT
    format_ok: bool = False


def read_reply(completion: str) -> Reply:
    """Returns the first action of a completion's first answer block."""
    before, _, rest = completion.strip().partition("<answer>")
    answer, closed, after = rest.partition("</answer>")
    if not closed:
        return Reply()
    answer = answer.strip()[:MAX_ANSWER_CHARACTERS]
    steps = _literal(answer)
    if not (isinstance(steps, list) and steps and isinstance(steps[0], dict)):
        return _salvaged(answer)
    action, text = steps[0].get("action"), steps[0].get("input_text")
    thought = before.startswith("<think>") and before.rstrip().endswith("</think>")
    return Reply(
        action if isinstance(action, str) else None,
        _point(steps[0].get("point")),
        text if isinstance(text, str) else NO_TEXT,
        thought and not after and all(map(_well_formed, steps)),
    )


def _literal(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    failures = ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError
    with suppress(*failures), warnings.catch_warnings(action="ignore"):  # Python warns of odd escapes
        return ast.literal_eval(text)


def _salvaged(answer: str) -> Reply:
    """Returns what can be read of a broken list, such as one with an apostrophe in its text. GUI-R1 credits that."""
    action, point, text = (pattern.search(answer) for pattern in (_ACTION, _POINT, _TEXT))
    return Reply(
        action[1] if action else None,
        (float(point[1]), float(point[2])) if point else None,
        text[2] if text else NO_TEXT,
    )


def _point(value: Any) -> Point | None:
    """Returns a valid point, or None. [-100, -100] means no point, and would otherwise hit a target in the corner."""
    pair = isinstance(value, list | tuple) and len(value) == 2
    return (value[0], value[1]) if pair and all(type(v) in (int, float) and 0 <= v < 1e9 for v in value) else None


def _well_formed(step: Any) -> bool:
    match step:
        case {"action": str(action), "point": [x, y], "input_text": str(text)} if type(x) is type(y) is int:
            if action in WRITING:
                return text.strip() not in ("", NO_TEXT)
            return action != "scroll" or text in DIRECTIONS
    return False
