"""Prints how a plan's data was read."""

from collections.abc import Iterator
from typing import Any

from curricle.terminal.messages import counted
from curricle.terminal.table import columns_of, print_table

MAX_LEVEL_LINES = 12
"""More levels than this share one line."""
MAX_NAMES = 30


def print_account(data: dict[str, Any]) -> None:
    """Prints one entry of `Plan.data` as a table of two columns, and an empty line."""
    print_table(columns_of(("data", data["path"]), _lines(data), keys=["data"]))
    print()


def _lines(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    rows, distinct = data["rows"], data["distinct"]
    yield "read as", data["shape"]
    yield "size", _size(sum(rows.values()), sum(distinct.values())) + _only_level(list(rows))
    if len(rows) > MAX_LEVEL_LINES:
        yield "by level", ", ".join(f"{level}:{rows[level]}/{distinct[level]}" for level in rows) + " (rows/distinct)"
    elif len(rows) > 1:
        yield from ((f"level {level}", _size(rows[level], distinct[level])) for level in rows)
    yield "used", ", ".join(name if name == role else f"{name} ({role})" for name, role in data["used"].items())
    if ignored := data["ignored"]:
        more = f" and {len(ignored) - MAX_NAMES:,} more" if ignored[MAX_NAMES:] else ""
        yield "ignored", ", ".join(ignored[:MAX_NAMES]) + more
    yield "grader", f"{data['grader']}, since {data['why']}"
    yield from (("note", note) for note in data["notes"])


def _size(rows: int, distinct: int) -> str:
    return f"{counted(rows, 'row')}, {counted(distinct, 'distinct problem')}"


def _only_level(levels: list[int]) -> str:
    return f", all at level {levels[0]}" if len(levels) == 1 else ""
