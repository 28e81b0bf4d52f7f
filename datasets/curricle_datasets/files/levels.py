"""Reads a row's difficulty: a level as a whole number, a word or a number to bin, and a rating."""

import math
import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import Self

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.section import MAX_LEVEL
from curricle_datasets.files.rows import Row, column_key

USUAL_WORDS = (
    ("easy", "medium", "hard"),
    ("very_easy", "easy", "medium", "hard", "very_hard"),
    ("easy", "medium", "medium_hard", "hard", "very_hard"),
    ("easy", "normal", "hard"),
    ("easy", "moderate", "difficult"),
    ("simple", "moderate", "challenging"),
    ("low", "medium", "high"),
    ("beginner", "intermediate", "advanced", "expert"),
    ("introductory", "interview", "competition"),
)
"""Scales of words, easiest first. A file gets the first that has all its words, so new ones go at the end."""

_WHOLE = re.compile(r"(?:level\s*)?(\d{1,9})(?:[.,]00?)?", re.IGNORECASE)
_NUMBER = re.compile(r"(?:level\s*)?([+-]?(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:e[+-]?\d{1,3})?)", re.IGNORECASE)
_OR_IGNORE = "or ignore the column with dataset.columns.difficulty: none"


def read_level(row: Row, key: str) -> int:
    """Returns the level in a column, written as `3` or `Level 3`."""
    text = row.text(key)
    if text == "Level ?":  # MATH has two of these.
        return 0
    match = _WHOLE.fullmatch(text)
    if not match or int(match[1]) > MAX_LEVEL:
        remedy = (
            "Give the numbers at which levels begin in dataset.columns.bins, name a score from 0 to 100 in "
            "dataset.columns.rating,"
            if _NUMBER.fullmatch(text)
            else "List its words in dataset.columns.levels, easiest first,"
        )
        raise row.error(
            f"{key!r} is {text[:60]!r}, but a level is a whole number from 0 to {MAX_LEVEL}. {remedy} {_OR_IGNORE}"
        )
    return int(match[1])


def read_rating(row: Row, key: str) -> float | None:
    """Returns the score from 0 to 100 in a column, or None where it is blank."""
    if (text := row.optional(key)) is None:
        return None
    number = text.replace(",", ".")
    if not re.fullmatch(r"\d+(\.\d*)?(e-\d+)?", number, re.IGNORECASE) or float(number) > 100:
        raise row.error(
            f"{key!r} is {text[:60]!r}, but a rating runs from 0 to 100. dataset.columns.rating: none ignores it"
        )
    return float(number)


def usual_words(sample: list[Row], key: str) -> tuple[str, ...]:
    """Returns the first usual scale with the most of a column's values, or () unless that is at least half."""
    found = Counter(column_key(str(row.get(key))) for row in sample)
    best = max(USUAL_WORDS, key=lambda words: sum(found[word] for word in words))
    return best if sum(found[word] for word in best) * 2 >= len(sample) else ()


@dataclass(frozen=True)
class Scale:
    """How the values of one column become levels. With neither words nor edges, they are levels already."""

    key: str
    words: tuple[str, ...] = ()
    """The words of levels 1, 2 and so on."""
    edges: tuple[float, ...] = ()
    """The numbers at which levels 2, 3 and so on begin."""

    @classmethod
    def find(cls, key: str, sample: list[Row], columns: Columns, training: Self | None = None) -> Self:
        """Returns a column's scale. An evaluation file keeps to the words of its `training` file."""
        if columns.bins:
            return cls(key, edges=columns.bins)
        words = tuple(map(column_key, columns.levels or ()))
        if len(set(words) - {""}) < len(words):
            raise InputError("dataset.columns.levels: each level needs a word of its own")
        return cls(key, words or (training.words if training else usual_words(sample, key)))

    def level(self, row: Row) -> int:
        """Returns a row's level. Raises InputError, naming the row, if the scale has no place for its value."""
        if self.edges:
            sign = 1 if self.edges[0] <= self.edges[-1] else -1
            return 1 + bisect_right([sign * edge for edge in self.edges], sign * self._number(row))
        if not self.words:
            return read_level(row, self.key)
        text = row.text(self.key)
        if column_key(text) not in self.words:
            raise row.error(
                f"{self.key!r} is {text[:60]!r}, which is not among the levels {', '.join(self.words)[:200]}. "
                f"List all its words in dataset.columns.levels, easiest first, {_OR_IGNORE}"
            )
        return 1 + self.words.index(column_key(text))

    def _number(self, row: Row) -> float:
        text = row.text(self.key)
        match = _NUMBER.fullmatch(text)
        if not match or not math.isfinite(value := float(match[1].replace(",", "."))):
            raise row.error(f"{self.key!r} is {text[:60]!r}, and dataset.columns.bins needs a plain number")
        if re.fullmatch(r"[+-]?[1-9]\d*,\d{3}", number := match[1]):
            meanings = f"{number.replace(',', '.')} or {number.replace(',', '')}"
            raise row.error(f"{self.key!r} is {text!r}, which may mean {meanings}; write one of those")
        return value

    @property
    def note(self) -> str | None:
        """What each level stands for, unless the column says so itself."""
        if self.edges:
            before, onward = ("below", "from") if self.edges[0] <= self.edges[-1] else ("above", "down from")
            later = (f"{level} {onward} {edge:g}" for level, edge in enumerate(self.edges, 2))
            return f"level 1 has {self.key} {before} {self.edges[0]:g}, {', '.join(later)}"
        named = ", ".join(f"{level} is {word}" for level, word in enumerate(self.words, 1))
        return f"level {named}" if named else None
