"""The record of how a user's data was read, which a plan shows."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """How one file, or one set of shards, was turned into problems."""

    path: str
    """The data, as the settings name it."""
    shape: str
    """The kind of row that was recognised, such as `conversation` or `multiple choice`."""
    rows: Mapping[int, int]
    """The number of rows at each level, before any is held out or left out."""
    distinct: Mapping[int, int]
    """The number of different problems among them."""
    used: Mapping[str, str]
    """What each column that is read holds, by the column's name."""
    ignored: tuple[str, ...]
    """The columns that are not read."""
    grader: str
    """The name of the grader."""
    why: str
    """The reason for that grader."""
    notes: tuple[str, ...] = ()
    """What else was decided, such as the level of each word."""
    warnings: tuple[str, ...] = ()
    """What may have been misread."""
