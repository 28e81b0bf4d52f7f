"""Chooses among problems that were read rather than generated, and names the choice."""

import unicodedata
from collections.abc import Iterable, Mapping

from pydantic_core import to_jsonable_python

from curricle_datasets.core.hashing import digest
from curricle_datasets.problem import Problem

ByLevel = dict[int, list[Problem]]


def by_level(problems: Iterable[Problem]) -> ByLevel:
    """Returns the problems grouped by level, lowest first, keeping their order within each."""
    levels: ByLevel = {}
    for problem in problems:
        levels.setdefault(problem.difficulty, []).append(problem)
    return dict(sorted(levels.items()))


def wording(problem: Problem) -> str:
    """Returns a text that is the same for two copies of a problem, even if their spaces or accents are encoded
    differently.
    """
    return unicodedata.normalize("NFC", " ".join(problem.asked.split()))


def shuffled(problems: Iterable[Problem], seed: int, ties_in_file_order: bool = False) -> list[Problem]:
    """Returns an order that follows from the seed and the problems, and not from how the file was sorted.

    With `ties_in_file_order`, rows with one wording and answer keep the file's order, as in version 1 of the tasks.
    """
    if not ties_in_file_order:
        problems = sorted(problems, key=lambda problem: (row_digest(problem), columns_digest(problem)))
    return sorted(problems, key=lambda problem: (digest(seed, wording(problem)), problem.answer))


def without_copies(problems: Iterable[Problem]) -> list[Problem]:
    """Returns the first of each level's copies of a problem. Copies are no further evidence in an evaluation."""
    first: dict[tuple[int, str, str, str | None], Problem] = {}
    for problem in problems:
        first.setdefault((problem.difficulty, wording(problem), problem.answer, problem.completion), problem)
    return list(first.values())


def take(levels: Mapping[int, list[Problem]], chosen: Iterable[int], size: int | None) -> list[Problem]:
    """Returns the first `size` problems of each chosen level, or all of them if `size` is None."""
    return [problem for level in chosen for problem in levels[level][:size]]


def content(problems: Iterable[Problem]) -> str:
    """Returns a hash that names the problems, in their order."""
    return digest([row_digest(problem) for problem in problems])


def columns_digest(row: Problem) -> str:
    """Returns a hash of the columns that a problem keeps, or "" if it has none."""
    return digest(to_jsonable_python(row.columns, bytes_mode="hex", fallback=str)) if row.columns else ""


def row_digest(row: Problem) -> str:
    """Returns a hash of one problem. The fields are listed so that a new one leaves old ids alone."""
    return digest(
        row.asked, row.answer, row.trace, row.difficulty, row.rating, row.messages, row.rendered, *row.later_fields
    )
