"""Decides whether a file holds multiple-choice questions, and which columns have the options."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from string import ascii_lowercase

from curricle_datasets.column_settings import AnswerForm, Columns
from curricle_datasets.core.errors import InputError
from curricle_datasets.files.answers import NO_GRADER, is_users
from curricle_datasets.files.choices import FORMS, Choices, fitting_forms, picked, read_options
from curricle_datasets.files.columns import TRUTH, USUAL_NAMES, Finder
from curricle_datasets.files.rows import Row

_POINTERS: tuple[AnswerForm, ...] = ("letter", "index0", "index1")
"""The forms of answer that mean nothing without the options."""


def find_choices(
    finder: Finder,
    keys: Mapping[str, str],
    columns: Columns,
    grader: str | None,
    training: Choices | None,
    first_release: bool,
) -> Choices | None:
    """Returns how a file's options are read, or None if they are not.

    Unless the settings name them, they are left to verl's own prompts and to a grader that does not ask for a letter.
    """
    problem, answer = keys["problem"], keys.get("answer")
    if "options" in finder.named:
        found = tuple(key for key in finder.named["options"] if key in finder.names)
    elif first_release or (answer or "").startswith(TRUTH) or is_users(grader):
        found = ()
    else:
        found = _listed(finder, problem) or _lettered(finder, answer)
        if found and grader and grader not in (NO_GRADER, "multiple_choice"):
            _refuse_pointers(finder, found, problem, answer, grader)
            found = ()
    if not found:
        if columns.answer_is and not training:
            raise finder.error("options", "has none for dataset.columns.answer_is; name it.")
        return None
    if not answer or columns.answer_is:
        return Choices(found, columns.answer_is if answer else None)
    return Choices.find(finder.path, finder.sample, found, answer, training)


def _listed(finder: Finder, problem: str) -> tuple[str, ...]:
    """Options that are run together in one text count, so that they are refused, unless the question has that text."""

    def holds_several(cell: object, question: object) -> bool:
        if isinstance(cell, str):
            return bool(re.search(r"[,;|\n]|^\s*\[", cell)) and cell.strip() not in str(question)
        return isinstance(cell, list | dict)

    for key in finder.filled(USUAL_NAMES["options"]):
        if any(holds_several(row.get(key), row.get(problem)) for row in finder.sample):
            return (key,)
    return ()


def _lettered(finder: Finder, answer: str | None) -> tuple[str, ...]:
    """Columns a, b and c may be the operands of a sum, so most answers must show that they are options."""
    for prefix in ("", "option_", "choice_"):
        keys = tuple(takewhile(lambda key: finder.flat([key]), (prefix + letter for letter in ascii_lowercase)))
        if len(keys) > 2 and answer and 2 * sum(_points(r, keys, answer) for r in finder.sample) > len(finder.sample):
            return keys
    return ()


def _points(row: Row, keys: tuple[str, ...], answer: str) -> bool:
    with suppress(InputError):
        options = read_options(row, keys)
        return any(picked(options, row.get(answer), form) for form in _POINTERS)
    return False


def _refuse_pointers(finder: Finder, keys: tuple[str, ...], problem: str, answer: str | None, grader: str) -> None:
    """An option's text is a fair gold without the options, and a letter or an index only if the question has them."""
    try:
        forms = fitting_forms(finder.sample, keys, answer) if answer else []
    except InputError:
        return
    rows = ((read_options(row, keys).values(), str(row.get(problem))) for row in finder.sample)
    if forms and "text" not in forms and not all(option in text for options, text in rows for option in options):
        raise InputError(
            f"dataset.grader: {answer!r} in {finder.path} is {FORMS[forms[0]]}, and {grader} would take it for the "
            "answer itself. Remove dataset.grader, or set dataset.columns.options: none"
        )
