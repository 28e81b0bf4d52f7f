"""The one table printer. A table too wide for its terminal folds its text and is split in parts; no cell is lost."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest

from rich.cells import cell_len

from curricle.terminal.streams import width_of
from curricle.terminal.text import HANG, fold_cell, fold_prose, one_line

GAP = "  "
NARROWEST = 20
"""Text is not folded into fewer cells than this, if it can be helped."""
KEY_FRACTION = 3 / 8
"""The fraction of the width that a long word, or a row's keys, may claim from the figures."""


@dataclass(frozen=True)
class Column:
    """A column's header and cells, and how they may be laid out."""

    name: str
    cells: Sequence[str]
    numeric: bool = False
    """Its cells are aligned right, and never folded."""
    key: bool = False
    """It says what a row is of, so every part of a split table repeats it."""
    group: str = ""
    """Neighbours with the same group stay in one part if they can."""

    @property
    def width(self) -> int:
        """The width in cells that needs no folding."""
        return max(map(cell_len, (self.name, *self.cells)))


def columns_of(header: Sequence[str], rows: Iterable[Sequence[object]], keys: Collection[str] = ()) -> list[Column]:
    """Returns rows as columns of text. `keys` names those that say what a row is of."""
    cells = [[str(cell) for cell in row] for row in rows]
    return [Column(name, [row[place] for row in cells], key=name in keys) for place, name in enumerate(header)]


def span(columns: Sequence[Column]) -> int:
    """Returns the width of these columns side by side, with nothing folded."""
    return _span(column.width for column in columns)


def print_table(columns: Sequence[Column], headings: Sequence[str] = ()) -> None:
    """Prints a table: fitted on a terminal, and in a pipe with each row on one line and its cells unchanged."""
    width = width_of(sys.stdout)
    lines = lay_out(columns, width, headings) if width else _lines(columns, [c.width for c in columns], headings)
    print("\n".join(lines))


def lay_out(columns: Sequence[Column], width: int, headings: Sequence[str] = ()) -> Iterator[str]:
    """Yields a table's inert lines for a terminal. `headings` has one for each row, shown where it changes."""
    columns = [replace(c, name=one_line(c.name), cells=[one_line(cell) for cell in c.cells]) for c in columns]
    headings = [fold_prose(one_line(heading), width) for heading in headings]
    least = [_least(column, width) for column in columns]
    for number, part in enumerate(_split(columns, least, width)):
        if number:
            yield ""
        shown = [columns[place] for place in part]
        yield from _lines(shown, _widen(shown, [least[place] for place in part], width), headings)


def _span(widths: Iterable[int]) -> int:
    return sum(width + len(GAP) for width in widths) - len(GAP)


def _least(column: Column, width: int) -> int:
    """Returns the narrowest that a column can be and still be read."""
    most = max(1, int(width * KEY_FRACTION))
    if column.numeric:
        return max([min(cell_len(column.name), most), *map(cell_len, column.cells)])
    longest = max((cell_len(word) for cell in (column.name, *column.cells) for word in cell.split()), default=0)
    return min(column.width, most, max(NARROWEST, longest + len(HANG)))


def _split(columns: Sequence[Column], least: Sequence[int], width: int) -> list[list[int]]:
    """Returns the places of each part's columns."""
    keys = [place for place, column in enumerate(columns) if column.key]
    others = [place for place, column in enumerate(columns) if not column.key]

    def fits(places: list[int]) -> bool:
        return _span(least[place] for place in keys + places) <= width

    parts: list[list[int]] = [[]]
    for _, members in groupby(others, lambda place: columns[place].group or place):
        together = list(members)
        for places in [together] if fits(together) else ([place] for place in together):
            if parts[-1] and not fits(parts[-1] + places):
                parts.append([])
            parts[-1] += places
    return [sorted(keys + part) for part in parts]


def _widen(columns: Sequence[Column], least: Sequence[int], width: int) -> list[int]:
    """Returns the columns' widths, with the room to spare going first to those that lack least."""
    widths, lacking = list(least), [column.width - own for column, own in zip(columns, least, strict=True)]
    for served, place in enumerate(sorted(range(len(columns)), key=lacking.__getitem__)):
        spare = max(0, width - _span(widths))
        widths[place] += min(lacking[place], spare // (len(columns) - served))
    return widths


def _lines(columns: Sequence[Column], widths: Sequence[int], headings: Sequence[str]) -> Iterator[str]:
    def row(cells: Iterable[str]) -> Iterator[str]:
        folded = (fold_cell(cell, width) for cell, width in zip(cells, widths, strict=True))
        for line in zip_longest(*folded, fillvalue=""):
            yield GAP.join(map(_pad, line, widths, columns)).rstrip()

    yield from row(column.name for column in columns)
    for number, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if headings and (not number or headings[number] != headings[number - 1]):
            yield from ("", *headings[number].split("\n"))
        yield from row(cells)


def _pad(text: str, width: int, column: Column) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if column.numeric else text + spaces
