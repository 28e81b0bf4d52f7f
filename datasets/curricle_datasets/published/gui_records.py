"""Turns a record in GUI-R1's schema, or ScreenSpot-Pro's own, into a problem."""

import json
import logging
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from curricle_datasets.core.errors import InputError
from curricle_datasets.files.images import image_key, read_picture
from curricle_datasets.files.rows import Row
from curricle_datasets.gui.actions import CLICK, NO_TEXT, TRAINING, WRITING, pose
from curricle_datasets.gui.gold import Gold
from curricle_datasets.picture import Size
from curricle_datasets.problem import Problem

log = logging.getLogger(__name__)

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def training_step(row: Row) -> Problem:
    """Returns the problem in a training record. A `high` task offers every action, and a `low` one only clicks."""
    kind = (row.optional("task_type") or "high").lower()
    if kind not in ("high", "low"):
        raise row.error(f"'task_type' is high or low, not {kind[:60]!r}")
    return step(row, TRAINING if kind == "high" else CLICK)


def step(row: Row, actions: Sequence[str]) -> Problem:
    """Returns the problem in a record, with `actions` on offer. A step that no reply can get right is only logged."""
    picture = read_picture(row, image_key(row))
    # A blank one is a faulty step, while a file without the column is of another schema.
    instruction = (row.optional("instruction") or "") if "instruction" in row else row.text("instruction")
    fields = {
        "gt_action": (row.optional("gt_action") or "click") if actions == CLICK else row.text("gt_action"),
        "gt_bbox": _in_pixels(row, picture.size),
        **{name: row.optional(name) for name in ("gt_input_text", "group", "ui_type")},
    }
    try:
        gold = Gold.read(json.dumps(fields | {"image_size": picture.size, "image": picture.key}))
    except InputError as error:
        raise row.error(error) from None
    # Published scores count such steps, so they stay.
    if not instruction:
        _warn(row, "the instruction is blank")
    if gold.gt_action not in actions:
        _warn(row, f"the action {gold.gt_action!r} is not among those that the prompt allows")
    elif gold.gt_action in (*WRITING, "scroll") and gold.text == NO_TEXT:
        _warn(row, f"the action {gold.gt_action!r} has no gt_input_text")
    if gold.target and not _reachable(gold.target, picture.size):
        _warn(row, "gt_bbox is neither a point nor a box of x1, y1, x2, y2 on the image")
    return Problem(pose(instruction, row.optional("history") or "None", actions), gold.write(), image=picture)


def _in_pixels(row: Row, size: Size) -> list[float]:
    """Returns a record's target in pixels. Training records hold fractions of the screen, and test records pixels."""
    key = "bbox" if "bbox" in row and "gt_bbox" not in row else "gt_bbox"
    values = row.get(key) or []
    if isinstance(values, list) and any(isinstance(value, str) for value in values):
        values = ",".join(str(value) or "?" for value in values)
    if isinstance(values, str) and not re.sub(rf"{_NUMBER}|[][(),\s]|None", "", values):
        values = list(map(float, re.findall(_NUMBER, values)))
    if not isinstance(values, list) or not all(type(value) in (int, float) and abs(value) < 1e9 for value in values):
        raise row.error(f"{key!r} must be a list of numbers, not {str(values)[:60]!r}")
    # A box that overhangs the screen passes 1 by a little.
    if all(value < 2 for value in values) and ("task_type" in row or any(value % 1 for value in values)):
        return [round(value * size[axis % 2], 6) for axis, value in enumerate(values)]
    return values


def _reachable(target: Sequence[float], size: Size) -> bool:
    (x1, y1), (x2, y2) = target[:2], target[-2:]
    return max(x1, 0) <= min(x2, size[0]) and max(y1, 0) <= min(y2, size[1])


@cache
def _warned(file: Path) -> set[str]:
    return set()


def _warn(row: Row, cause: str) -> None:
    if cause not in _warned(row.file):
        _warned(row.file).add(cause)
        log.warning("%s (the first such row): %s", row.place, cause)
