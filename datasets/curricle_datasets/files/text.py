"""Reads CSV, JSON Lines and JSON arrays, a block at a time.

Arrow's readers of these formats need each column to keep one type, and do not say on which line a fault is.
"""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.files import limits
from curricle_datasets.files.compression import format_suffix, open_bytes
from curricle_datasets.files.records import Records, column_key

JSON = (".jsonl", ".json", ".ndjson")
DELIMITED = (".csv", ".tsv")
TITLE_ROWS = 20
"""How far down a CSV file the header is looked for."""
BLOCK = 2**20
"""The characters that are read at a time."""


def read_text(path: Path, expected: Collection[str]) -> Records:
    """Yields the records of a text file. `expected` column keys tell a CSV file's header from a title."""
    suffix = format_suffix(path)
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as stream:
        try:
            start = _checked(path, stream.read(BLOCK))
            if suffix in JSON or (suffix not in DELIMITED and start[:1] in "[{"):
                yield from _JsonText(path, start, stream).records()
            else:
                yield from _delimited(path, start, _whole_lines(path, start, stream), expected)
        except UnicodeDecodeError:
            raise InputError(f"{path}, line {_undecodable(path)}: not UTF-8 text. Save the file as UTF-8.") from None


def _checked(path: Path, text: str) -> str:
    if "\0" in text:
        raise InputError(f"{path}: NUL characters, as in UTF-16 or a binary file. Save the file as UTF-8.")
    return text


def _undecodable(path: Path) -> int:
    """Returns the number of the first line that is not UTF-8."""
    line = 1
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8", errors="surrogateescape") as stream:
        while block := stream.read(BLOCK):
            if bad := re.search("[\udc80-\udcff]", block):
                return line + block.count("\n", 0, bad.start())
            line += block.count("\n")
    return line


def _whole_lines(path: Path, block: str, stream: io.TextIOBase) -> Iterator[str]:
    """Yields `block` and then the rest of the stream, in blocks that each end with a line."""
    while block:
        rest = stream.readline(limits.MAX_ROW_BYTES)
        if len(rest) == limits.MAX_ROW_BYTES:
            raise limits.row_too_large(str(path))
        yield _checked(path, block + rest)
        block = stream.read(BLOCK)


class _JsonText:
    """JSON objects, or arrays of them, one after another and on however many lines each."""

    DECODER, FILLED = json.JSONDecoder(), re.compile(r"\S")

    def __init__(self, path: Path, start: str, stream: io.TextIOBase) -> None:
        self._path, self._text, self._stream = path, start, stream
        self._at, self._line = 0, 1

    def records(self) -> Records:
        while first := self._peek():
            if first == "[":
                yield from self._items()
            else:
                yield f"line {self._line}", self._value()

    def _items(self) -> Records:
        self._at += 1
        for number in count(1):
            if (following := self._peek()) == "]":
                self._at += 1
                return
            if number > 1:
                if following != ",":
                    raise self._invalid(self._at, "expected , or ]" if following else "the file ends within an array")
                self._at += 1
                self._peek()
            yield f"item {number}", self._value()

    def _peek(self) -> str:
        """Moves to the next character that is no space and returns it, or returns "" at the end of the file."""
        while not (match := self.FILLED.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._extend():
                return ""
        self._move(match.start())
        return match[0]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self.DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # The block may have ended within a string, or within a word such as -Infinity.
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (cut and self._extend()):
                    raise self._invalid(error.pos, error.msg.removesuffix(" at").removesuffix(" starting")) from None
            except ValueError as error:  # an integer of thousands of digits
                raise self._invalid(self._at, str(error)) from None
            else:
                self._move(end)
                return value

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _extend(self) -> bool:
        """Reads on, and returns whether there was more. What is read doubles for as long as one value lasts."""
        pending = len(self._text) - self._at
        if pending >= limits.MAX_ROW_BYTES:
            raise limits.row_too_large(f"{self._path}, line {self._line}")
        if more := self._stream.read(min(max(BLOCK, pending), limits.MAX_ROW_BYTES - pending)):
            self._text, self._at = self._text[self._at :] + _checked(self._path, more), 0
        return bool(more)

    def _invalid(self, position: int, cause: str) -> InputError:
        line = self._line + self._text.count("\n", self._at, position)
        found = f"found on line {line} " if line != self._line else ""
        near = self._text[max(self._at, position - 20) : position + 20]
        return InputError(f"{self._path}, line {self._line}: not valid JSON: {cause}, {found}near {near!r}")


def _delimited(path: Path, start: str, blocks: Iterator[str], expected: Collection[str]) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_BYTES))
    delimiter, titles = _find_header(start, expected)
    lines = chain.from_iterable(map(io.StringIO, blocks))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = [column_key(name) for name in next(islice(reader, titles, None), [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path}, line {reader.line_num}: two columns are named {twice[0]!r}")
        line = reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} values under {len(header)} column names. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            cells += [""] * (len(header) - len(cells))
            yield (
                f"line {line}",
                {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name},
            )
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}). Is a quote left open?") from None


def _find_header(text: str, expected: Collection[str]) -> tuple[str, int]:
    """Returns a CSV file's delimiter, and the number of rows above its header."""
    best, found = (0, False), (",", 0)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(reader, TITLE_ROWS)):
            keys = {column_key(cell) for cell in cells} - {""}
            score = (len(keys.intersection(expected)), len(keys) > 1)
            if score > best or (score == best and index < found[1]):
                best, found = score, (delimiter, index)
    return found
