"""A table as people read it: percentages, intervals beside their values, and the best in bold."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from curricle_dashboards.analysis.statistics import ALPHA
from curricle_dashboards.columns import bounds_in, hints_of
from curricle_dashboards.study import format_value

BLOCKS = ("model", "dataset", "eval_set", "difficulty", "trained_on")
"""Rows that differ in these are not rivals, so each block has its own best."""


@dataclass(frozen=True)
class Cell:
    """One value as it is printed."""

    text: str
    interval: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Display:
    """A table as text, ready for any format that people read."""

    header: list[str]
    numeric: list[bool]
    rows: list[list[Cell]]
    blocks: list[tuple[Any, ...]]
    """Each row's values of `BLOCKS`."""


def number(value: Any, hints: dict[str, str]) -> str:
    """Returns a value as text, in the unit that its column's hints name."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "" if value is None else format_value(value)
    if hints.get("unit") == "rate" and "capped" in hints and value >= 1:
        return ">100"
    if hints.get("unit") in ("rate", "tokens"):
        rounded = round(value * (100 if hints["unit"] == "rate" else 1), 1) or 0.0
        return f"{rounded:+.1f}" if "signed" in hints and rounded else f"{rounded:.1f}"
    if hints.get("unit") == "number" and "signed" in hints and value:
        return f"{value:+.4g}"
    if hints.get("unit") == "p":
        # Rounding must not carry a p across the level at which it is judged.
        return "<0.001" if value < 0.001 else f"{min(value, ALPHA - 0.001) if value < ALPHA else value:.3f}"
    return f"{value:.4g}" if isinstance(value, float) and hints.get("role") != "key" else format_value(value)


def display(table: pa.Table) -> Display:
    """Returns a table as people read it, without its empty columns."""
    data, bounds = table.to_pydict(), bounds_in(table)
    # An empty column says nothing, but an empty table still needs its header.
    shown = [f for f in table.schema if f.name not in bounds and table[f.name].null_count < (len(table) or 1)]
    blocks = [tuple(data[name][row] for name in BLOCKS if name in data) for row in range(len(table))]
    hints = {field.name: hints_of(field) for field in shown}
    texts = {name: [number(value, hints[name]) for value in data[name]] for name in hints}
    best = _best(texts, hints, blocks)

    def cell(name: str, row: int) -> Cell:
        text, interval = texts[name][row], ""
        if text and f"{name}_low" in bounds:
            low, high = (number(data[f"{name}_{side}"][row], hints[name]) for side in ("low", "high"))
            interval = f"[{low}, {high}]"
        return Cell(text, interval, (name, row) in best)

    numeric = [pa.types.is_integer(field.type) or pa.types.is_floating(field.type) for field in shown]
    return Display(list(hints), numeric, [[cell(name, row) for name in hints] for row in range(len(table))], blocks)


def _best(
    texts: dict[str, list[str]], hints: dict[str, dict[str, str]], blocks: list[tuple[Any, ...]]
) -> set[tuple[str, int]]:
    """Returns the cells to set in bold, judged as printed. Where all are equal, none is best.

    A mean that lacks some trials may lack the hardest, so it is never best, and the whole ones compete without it.
    """
    lacking = {row for row, note in enumerate(texts.get("missing", ())) if note}
    rivals: dict[object, dict[tuple[str, int], float]] = defaultdict(dict)
    partial: set[tuple[str, int]] = set()
    for name, own in hints.items():
        partial.update((name, row) for row in (map(int, own["partial"].split()) if "partial" in own else lacking))
        for row, text in enumerate(texts[name] if "best" in own else ()):
            if text:
                contest = (own["pivoted"], row) if "pivoted" in own else (name, blocks[row])
                rivals[contest][name, row] = float(text) * (1 if own["best"] == "max" else -1)
    best: set[tuple[str, int]] = set()
    for scores in rivals.values():
        whole = {place: score for place, score in scores.items() if place not in partial}
        if whole and (top := max(whole.values())) > min(scores.values()):
            best.update(place for place, score in whole.items() if score == top)
    return best
