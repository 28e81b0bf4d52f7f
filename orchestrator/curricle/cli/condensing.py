"""Shows a table of results on a terminal, condensed as far as its width demands and with every caveat kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import pyarrow as pa

from curricle.cli.app import print_records
from curricle.terminal.streams import tell
from curricle.terminal.table import KEY_FRACTION, Column, print_table, span
from curricle.terminal.text import one_line
from curricle_dashboards.columns import hints_of
from curricle_dashboards.tables.display import display

MAX_ROWS = 1000
"""The most rows that are shown, which is about what a terminal keeps."""
CAVEATS = ("missing", "also_differs", "pooled")
SPARE = ("detectable", "problems", "p", "baseline_value", "value", "seeds", "other_effect", "against")
"""The columns of a comparison that its verdict can be read without, in the order in which they are left out."""
OF_A_GROUP = ("difficulty", "problem", "answer")
WHOLE = "add `-o table.csv`"


def shown_columns(table: pa.Table) -> list[Column]:
    """Returns a table's columns as people read them, each cell on one line and with its interval."""
    shown = display(table)
    return [
        Column(
            name,
            [one_line(f"{row[place].text} {row[place].interval}".rstrip()) for row in shown.rows],
            numeric=shown.numeric[place],
            key=hints_of(table.schema.field(name)).get("role") == "key",
        )
        for place, name in enumerate(shown.header)
    ]


def show_results(table: pa.Table, width: int, spare: Sequence[str] = ()) -> None:
    """Prints a table for a terminal of this width. Only the columns in `spare` may be left out, and it says which."""
    if not len(table):
        tell("The table has no rows.")
        return
    if {"group", "completion"} <= set(table.column_names):
        _print_groups(table.slice(0, MAX_ROWS))
    elif "completion" in table.column_names:
        print_records(table.slice(0, MAX_ROWS).to_pylist())
    else:
        columns = shown_columns(table.slice(0, MAX_ROWS))
        condensed = _condense(columns, width, spare)
        if condensed.common:
            tell(f"In every row: {', '.join(condensed.common)}\n")
        print_table(condensed.columns, condensed.headings)
        print()
        for note, mark in condensed.notes.items():
            tell(f"{mark} {note}")
        if any(hints_of(field).get("unit") == "rate" for field in table.schema):
            tell("Rates are in %.")
        if condensed.dropped:
            tell(f"Left out at this width: {', '.join(condensed.dropped)}. For them, {WHOLE}.")
    if len(table) > MAX_ROWS:
        tell(f"These are the first {MAX_ROWS:,} of {len(table):,} rows. For all of them, {WHOLE}.")


def _print_groups(table: pa.Table) -> None:
    """Prints rollouts with each group's trial and problem once, and its responses below them."""
    names = table.column_names
    common = [name for name in names if name in names[: names.index("sample")] or name in OF_A_GROUP]
    for head, rows in groupby(table.to_pylist(), lambda row: {name: row[name] for name in common}):
        print_records([head, *({name: row[name] for name in names if name not in common} for row in rows)])


@dataclass
class _Condensed:
    columns: list[Column]
    common: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """Each footnote, and its mark."""
    headings: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    def lift_common(self, spare: Sequence[str]) -> None:
        """Moves what all rows have in common above the table. The last key stays, to name the rows."""
        keys = [column.name for column in self.columns if column.key]
        for column in list(self.columns):
            if column.name in (*keys[:-1], *spare) and len(set(column.cells)) == 1:
                self.common.append(f"{column.name}={column.cells[0]}")
                self.columns.remove(column)

    def make_footnotes(self) -> None:
        """Moves caveats below the table. Their marks are keys, so that no part of a split table lacks them."""
        caveats: list[list[str]] = []
        for place, column in enumerate(self.columns):
            if column.name in CAVEATS:
                caveats.append([cell and f"{column.name}: {cell}" for cell in column.cells])
            elif column.name == "verdict":
                parts = [cell.partition(", ") for cell in column.cells]
                self.columns[place] = replace(column, cells=[verdict for verdict, _, _ in parts])
                caveats.append([caveat for _, _, caveat in parts])
        marks = [
            "".join(self.notes.setdefault(note, f"[{len(self.notes) + 1}]") for note in row if note)
            for row in zip(*caveats, strict=True)
        ]
        self.columns = [column for column in self.columns if column.name not in CAVEATS]
        if any(marks):
            self.columns.append(Column("notes", marks, key=True))

    def make_headings(self, room: int) -> None:
        """Moves the leading keys into headings, until the others fit in `room` cells."""
        keys, moved = [c for c in self.columns if c.key and c.name != "notes"], []
        while keys[1:] and span(keys) > room:
            moved.append(keys.pop(0))
            self.columns.remove(moved[-1])
        named = ([cell and f"{column.name}={cell}" for cell in column.cells] for column in moved)
        self.headings = [" ".join(filter(None, row)) or "(the other rows)" for row in zip(*named, strict=True)]


def _condense(columns: list[Column], width: int, spare: Sequence[str]) -> _Condensed:
    table = _Condensed(columns)
    if span(table.columns) > width:
        table.lift_common(spare)
    if span(table.columns) > width:
        table.make_footnotes()
    needed = [column for column in table.columns if column.name not in spare]
    if span(needed) > width:
        # A comparison has to stay in one part. Other tables are split, and leave their keys a fixed room.
        room = span([column for column in needed if column.key and column.name != "notes"]) + width - span(needed)
        table.make_headings(room if spare else int(width * KEY_FRACTION))
    for name in spare:
        kept = [column for column in table.columns if column.name != name]
        if span(table.columns) > width and len(kept) < len(table.columns):
            table.columns = kept
            table.dropped.append(name)
    return table
