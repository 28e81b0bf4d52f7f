"""Writes a table. Whatever a name or a completion holds, it stays text in every format."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from curricle_dashboards.errors import RequestError
from curricle_dashboards.tables.display import Cell, display

SHEET_ROWS = 2**20 - 1
CELL_CHARACTERS = 2**15 - 1
CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break or a rule, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
TYPESET = re.compile("[ -~\xc0-\xcf\xd1-\xdd\xdf-\xef\xf1-\xfd\xff\u2013\u2014\u2018\u2019\u201c\u201d]")
"""What pdfLaTeX can set with no package."""


def printable(text: str) -> str:
    """Returns `text` with a replacement character for each control code and bidirectional override."""
    return CONTROL.sub("\ufffd", text)


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(10_000):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def write_csv(table: pa.Table, file: TextIO) -> None:
    """Writes a table as CSV in which no cell is a formula."""

    def inert(value: Any) -> Any:
        # A spreadsheet runs such a cell even if it is quoted. An apostrophe makes it text.
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    line = io.StringIO()
    writer = csv.writer(line)  # whose own line ending makes it quote both \r and \n
    for rows in ([table.column_names], _rows(table)):
        for row in rows:
            writer.writerow(map(inert, row))
            file.write(line.getvalue()[:-2] + "\n")
            line.seek(0)
            line.truncate()


def _write_jsonl(table: pa.Table, file: TextIO) -> None:
    for row in _rows(table):
        finite = (None if isinstance(value, float) and not math.isfinite(value) else value for value in row)
        file.write(json.dumps(dict(zip(table.column_names, finite, strict=True))) + "\n")


def _write_markdown(table: pa.Table, file: TextIO) -> None:
    def escape(text: str) -> str:
        plain = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;")
        return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)

    def cell(cell: Cell) -> str:
        return f"{f'**{cell.text}**' if cell.bold else escape(cell.text)} {cell.interval}".rstrip()

    shown = display(table)
    rule = ["--:" if numeric else "---" for numeric in shown.numeric]
    for line in (map(escape, shown.header), rule, *(map(cell, row) for row in shown.rows)):
        file.write(f"| {' | '.join(line)} |\n")


def _write_latex(table: pa.Table, file: TextIO) -> None:
    def escape(text: str) -> str:
        characters = " ".join(text.split())
        return "".join(LATEX.get(c, c) if TYPESET.match(c) else f"{{[}}U+{ord(c):04X}]" for c in characters)

    def cell(cell: Cell, numeric: bool) -> str:
        def signs(text: str) -> str:
            return re.sub(r"(?<!e)-", "$-$", text) if numeric else text

        text = signs(escape(cell.text))
        interval = rf" {{\scriptsize {signs(cell.interval)}}}" if cell.interval else ""
        return (rf"\textbf{{{text}}}" if cell.bold else text) + interval

    shown = display(table)
    alignment = "".join("r" if numeric else "l" for numeric in shown.numeric)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines += [" & ".join(map(escape, shown.header)) + r" \\", r"\midrule"]
    ruled = any(cell.bold for row in shown.rows for cell in row)
    for index, row in enumerate(shown.rows):
        if ruled and index and shown.blocks[index] != shown.blocks[index - 1]:
            lines.append(r"\midrule")
        lines.append(" & ".join(map(cell, row, shown.numeric)) + r" \\")
    file.write("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]))


def _write_xlsx(table: pa.Table, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table) > SHEET_ROWS:
        raise RequestError(f"{path}: a sheet holds {SHEET_ROWS:,} rows, not {len(table):,}. Use --where, or Parquet")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, printable(value)[:CELL_CHARACTERS])
        text.data_type = "s"  # or else a leading = makes it a formula
        return text

    with path.open("wb") as file:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("results")
        sheet.freeze_panes = "A2"
        for rows in ([table.column_names], _rows(table)):
            for row in rows:
                sheet.append([cell(value) for value in row])
        book.save(file)


TEXT: dict[str, Callable[[pa.Table, TextIO], None]] = {
    ".csv": write_csv,
    ".jsonl": _write_jsonl,
    ".md": _write_markdown,
    ".tex": _write_latex,
}
BINARY: dict[str, Callable[[pa.Table, Path], None]] = {".parquet": pq.write_table, ".xlsx": _write_xlsx}
SUFFIXES = (*TEXT, *BINARY)


def write(table: pa.Table, path: Path) -> None:
    """Writes a table in the format of the path's suffix, one of `SUFFIXES`."""
    suffix = path.suffix.lower()
    if suffix in BINARY:
        BINARY[suffix](table, path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        TEXT[suffix](table, file)
