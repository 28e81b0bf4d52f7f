"""Reads a multiple-choice question: its options, and which of them the answer picks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, get_args

from curricle_datasets.column_settings import AnswerForm
from curricle_datasets.core.errors import InputError
from curricle_datasets.files.cells import decoded, scalar_text
from curricle_datasets.files.rows import Row

FORMS: dict[AnswerForm, str] = {
    "letter": "an option's label",
    "text": "an option's text",
    "index0": "an option's place, counted from 0",
    "index1": "an option's place, counted from 1",
}

_LABELLED = re.compile(r"\(?([A-Za-z])(?:\)|[.:](?=\s|$))\s*(.*)", re.DOTALL)


def lettered(question: str, options: Sequence[str]) -> str:
    """Returns a question followed by its options, each on a line with its letter."""
    lines = (f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False))
    return "\n".join([question, *lines])


def lists(question: str, options: Sequence[str]) -> bool:
    """Returns whether a question's own text has all its options, each after its letter."""
    marked = set(re.findall(r"(?<![A-Za-z])([A-Za-z])\s?[).:\]]", question))
    letters = ascii_uppercase[: len(options)]
    return {letter.upper() for letter in marked}.issuperset(letters) and all(option in question for option in options)


def read_options(row: Row, keys: Sequence[str]) -> dict[str, str]:
    """Returns a row's options by their labels in the data, in order. Raises InputError unless it has 2 to 26."""
    cell = decoded(row.get(keys[0])) if len(keys) == 1 else [row.get(key) for key in keys]
    labels, texts = _labels_and_texts(cell)
    while texts and scalar_text(texts[-1]) == "":  # a table pads short lists
        texts = texts[:-1]
    options = [scalar_text(text) for text in texts if not isinstance(text, list | dict)]
    labels = [scalar_text(label).upper() for label in labels or ascii_uppercase][: len(options)]
    if not 2 <= len(texts) == len(options) == len(set(labels)) <= len(ascii_uppercase) or "" in options:
        raise row.error(
            f"{', '.join(map(repr, keys))} must hold from 2 to 26 options, not {str(cell)[:60]!r}. "
            "dataset.columns.options: none ignores them"
        )
    own = [match for option in options if (match := _LABELLED.fullmatch(option)) and match[2]]
    if [match[1].upper() for match in own] == labels:
        options = [match[2] for match in own]
    return dict(zip(labels, options, strict=True))


def _labels_and_texts(cell: Any) -> tuple[list[Any], list[Any]]:
    """The cell is a list of texts, ARC's two lists, a list of objects with those two fields, or texts by label."""
    if isinstance(cell, list) and cell and all(isinstance(option, dict) for option in cell):
        cell = {field: [option.get(field) for option in cell] for field in ("label", "text")}
    if not isinstance(cell, dict):
        return [], cell if isinstance(cell, list) else []
    if isinstance(cell.get("text"), list):
        return cell["label"] if isinstance(cell.get("label"), list) else [], cell["text"]
    if not all(len(str(label)) == 1 for label in cell):
        return [], []
    labels = sorted(cell, key=str)
    return labels, [cell[label] for label in labels]


def picked(options: dict[str, str], answer: object, form: AnswerForm) -> list[str]:
    """Returns the letters of the options that an answer picks if it is read in this way: none, or one, or copies."""
    text = scalar_text(answer[0] if isinstance(answer, list) and len(answer) == 1 else answer)
    if form == "letter":
        match = _LABELLED.fullmatch(text)
        label = match[1] if match and match[2] in ("", options.get(match[1].upper())) else text
        hits = [own == label.upper() for own in options]
    elif form == "text":
        hits = [own == text for own in options.values()]
    else:
        number = re.fullmatch(r"(\d{1,9})(?:[.,]00?)?", text)
        hits = [bool(number and int(number[1]) == place + (form == "index1")) for place in range(len(options))]
    return [letter for letter, hit in zip(ascii_uppercase, hits, strict=False) if hit]


def fitting_forms(sample: list[Row], keys: Sequence[str], answer: str) -> list[AnswerForm]:
    """Returns the ways of reading the answers under which each picks an option, less those that equal an earlier."""
    rows = [(read_options(row, keys), row.get(answer)) for row in sample]
    found: dict[str, AnswerForm] = {}
    for form in get_args(AnswerForm):
        if all(letters := [picked(options, own, form) for options, own in rows]):
            found.setdefault(repr(letters), form)
    forms = list(found.values())
    return forms[:1] if forms[:1] == ["letter"] else forms


@dataclass(frozen=True)
class Choices:
    """Where a file keeps its options, and how its answers pick one."""

    keys: tuple[str, ...]
    form: AnswerForm | None
    """None where the file has no answers."""

    @classmethod
    def find(
        cls, path: str, sample: list[Row], keys: tuple[str, ...], answer: str, training: "Choices | None"
    ) -> "Choices":
        """Returns the one way of reading that fits the sample. Raises InputError if none does, or several do."""
        forms = fitting_forms(sample, keys, answer)
        if training and training.form and (training.form in forms or {training.form, *forms} == {"index0", "index1"}):
            forms = [training.form]
        if len(forms) > 1:
            raise InputError(
                f"dataset.columns.answer_is: {answer!r} in {path} may be {', or '.join(FORMS[own] for own in forms)}. "
                f"Set it to {' or '.join(forms)}"
            )
        if not forms:  # the way that fits the most rows finds the row to blame
            rows = [(read_options(row, keys), row.get(answer)) for row in sample]
            forms = [max(FORMS, key=lambda form: sum(bool(picked(options, own, form)) for options, own in rows))]
        return cls(keys, forms[0])

    def letters(self, row: Row, options: dict[str, str], key: str) -> list[str]:
        """Returns the letters that are right. Raises InputError, naming the row, if its answer picks no option."""
        assert self.form
        if letters := picked(options, row.get(key), self.form):
            return letters
        raise row.error(
            f"{key!r} is {scalar_text(row.get(key))[:60]!r}, which is not {FORMS[self.form]}, in a row with "
            f"{len(options)} options. Mend the row, set dataset.columns.answer_is, or ignore the options with "
            "dataset.columns.options: none"
        )
