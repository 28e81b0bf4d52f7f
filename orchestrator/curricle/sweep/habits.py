"""Recognises the ways in which Hydra and W&B write several values, so that an error can show ours."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

MAX_LISTED = 50


def several(value: object) -> list[Any] | None:
    """Returns the values that `a,b`, `choice(a,b)`, `range(0,3)` or `{values: [a, b]}` stand for, or else None."""
    if isinstance(value, Mapping):
        if value.keys() == {"value"}:
            return [value["value"]]
        return value["values"] if value.keys() == {"values"} and isinstance(value["values"], list) else None
    if not isinstance(value, str):
        return None
    if found := re.fullmatch(r"range\((\d{1,9})(?:, ?(\d{1,9}))?(?:, ?([1-9]\d{0,8}))?\)", value):
        return list(range(*(int(number) for number in found.groups() if number))[:MAX_LISTED])
    words = re.sub(r"^choice\((.*)\)$", r"\1", value).split(",")
    return [word.strip() for word in words] if words[1:] and all(len(word.split()) == 1 for word in words) else None


def is_distribution(value: object) -> bool:
    """Returns whether a value asks for random draws, as W&B's `{min: 0, max: 1}` and Hydra's `interval(0,1)` do."""
    if isinstance(value, Mapping):
        return value.keys() >= {"min", "max"} or "distribution" in value
    return isinstance(value, str) and "interval(" in value


def spelled(values: list[Any]) -> str:
    """Returns a list as one would type it in YAML."""

    def word(value: Any) -> str:
        if isinstance(value, str):
            return value if re.fullmatch(r"[\w./+%~-]+", value) else json.dumps(value)
        return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6).strip()[1:-1]

    return f"[{', '.join(map(word, values))}]"
