"""Finds the signs that a file, though readable, was not read as its author meant."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from curricle_datasets.core.errors import InputError
from curricle_datasets.files.answers import asks_for_tags, other_graders
from curricle_datasets.files.cells import decoded, scalar_text
from curricle_datasets.files.columns import INPUT_NAMES, SYSTEM_NAMES, USUAL_NAMES, Finder
from curricle_datasets.files.messages import ROLES
from curricle_datasets.files.rows import Row
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.boxed import last_boxed
from curricle_datasets.graders.golds import accepted, listed
from curricle_datasets.problem import Problem

_CONTROL = re.compile(
    r"[\x00-\t\x0b-\x1f\x7f]"  # one class first, which is scanned for quickly
    r"(?:(?<![\t\r])|(?<=\t)(?=imes|ext[a-z]*\{|heta|frac|riangle)|(?<=\r)(?=ight|ho\b|angle))"
)
"""A control character. A tab or a carriage return counts only where it has eaten the start of a LaTeX command."""
_ESCAPES = {"\a": "a", "\b": "b", "\t": "t", "\v": "v", "\f": "f", "\r": "r"}

_PLACE_IT = "Put {{{0}}} in prompt.template"
UNSEEN = {
    **dict.fromkeys((*INPUT_NAMES, "passage"), _PLACE_IT),
    **dict.fromkeys(SYSTEM_NAMES, f"{_PLACE_IT}, or set prompt.system"),
    **dict.fromkeys(USUAL_NAMES["options"], "Name it in dataset.columns.options"),
    **dict.fromkeys(("history", "tools"), "Write it into the messages"),
}
"""Columns that usually belong in the prompt, each with the way to put it there."""


def control_character(text: str) -> str | None:
    r"""Returns a phrase about the first control character in a text, such as the backspace that `\boxed` becomes."""
    if not (match := _CONTROL.search(text)):
        return None
    phrase = f"the control character U+{ord(match[0]):04X}"
    if match[0] not in _ESCAPES:
        return phrase
    return f"{phrase}, which is what \\{_ESCAPES[match[0]]} becomes unless its backslash is doubled"


def row_doubts(row: Row, problem: Problem, keys: Iterable[str], any_counts: bool) -> Iterator[str]:
    """Yields what is doubtful in one row, as phrases that follow a number of rows.

    `keys` are its columns of text, and `any_counts` says that a list of answers holds accepted ones.
    """
    # The cells are searched as well as the problem, since trimming removes the form feed of a leading `\frac`.
    values = (decoded(row.get(key)) for key in keys)
    cells = [one for value in values for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    texts = [*cells, *(text for _, text in (*problem.messages, *problem.shown)), problem.completion or ""]
    if phrase := next(filter(None, map(control_character, dict.fromkeys(texts))), None):
        yield f"with {phrase}"
    for role in {role for role, _ in problem.messages} - ROLES.keys():
        yield f"with a turn of {role[:40]!r}, which a chat template may drop"
    if not problem.image and any(role == "user" and not text.strip() for role, text in problem.messages):
        yield "with an empty turn of the user"
    if (opening := problem.prefill) and (last_boxed(opening) or "</answer>" in opening or opening == problem.answer):
        yield "whose prompt ends in an assistant turn that already gives an answer"
    numbers = [str(one) for one in listed(problem.answer) or () if any_counts]
    if all(re.fullmatch(r"-?\d{1,18}", one) for one in numbers) and len(set(map(int, numbers))) > 1:
        yield "whose answer lists different numbers. Any one of them counts as right, so join the parts of one answer"


def unread_columns(
    finder: Finder, rows: Sequence[Row], problems: Sequence[Problem], used: Collection[str]
) -> Iterator[str]:
    """Yields a warning for each column that is not read, though its name says that it matters."""
    prompts = ["\n".join([own.stated, *(text for _, text in own.messages)]) for own in problems]
    declined = USUAL_NAMES["options"] if "options" in finder.named else ()
    for key in finder.filled(key for key in UNSEEN if key not in used and key not in declined):
        if not all(_is_in(row.get(key), prompt) for row, prompt in zip(rows, prompts, strict=True)):
            yield f"the model is not shown the column {key!r}. {UNSEEN[key].format(key)}"
    if not any(problem.completion for problem in problems):
        return
    for key in finder.filled(key for key in ("reasoning", "reasoning_trace", "trace") if key not in used):
        yield f"the column {key!r} is not taught. Name it in dataset.columns.trace to teach it in a think block"
    if any(str(row.get("label")).lower() == "false" for row in finder.sample) and "label" not in used:
        yield "SFT teaches every completion, also those whose 'label' is false"


def poor_fit(path: str, grader: str, problems: Sequence[Problem]) -> Iterator[str]:
    """Yields warnings about a grader that suits these problems badly. Raises InputError if it suits less than half."""
    doubt = GRADERS[grader].doubt
    reasons = [reason for problem in problems if doubt and (reason := doubt(accepted(problem.answer)[0]))]
    if len(reasons) * 2 > len(problems):
        raise InputError(f"dataset.grader: {grader} does not fit {path}: {reasons[0]}. {other_graders()}")
    if reasons:
        yield f"the grader does not fit {len(reasons):,} of the {len(problems):,} rows that were checked: {reasons[0]}"
    if grader == "mathgap" and any(problem.messages and not asks_for_tags(problem) for problem in problems):
        yield "the grader mathgap reads <answer> tags, which the rows' own prompts do not ask for. math needs none"


def _is_in(cell: object, prompt: str) -> bool:
    value = decoded(cell)
    if isinstance(value, dict):
        value = list(value.values())
    return all(_is_in(one, prompt) for one in value) if isinstance(value, list) else scalar_text(value) in prompt
