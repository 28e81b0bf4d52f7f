"""The grader `multiple_choice`, for the letter of one option, as in ARC and GPQA.

The reward is 1 for the right letter and 0 otherwise, with nothing for the format.
"""

import re

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.boxed import boxed_target, last_boxed
from curricle_datasets.problem import Grade

# A letter counts alone or before its option's text (`B. iron`), but not as a word (`A magnet`, `A or B`).
_CHOICE = re.compile(r"[\s($*]*([A-Za-z])[*$]*(?:[ \t]*(?:\n|$)|\)(?!\s*(?:or|and)\b)|[.:](?:\s|\*|$))")
_ANNOUNCEMENT = re.compile(r"<answer>|answer(?:\s+is:?|\**:)", re.IGNORECASE)


def _letter(text: str) -> str | None:
    match = _CHOICE.match(re.sub(r"\\[a-z]+|[{}]|</answer>", "", text))
    return match[1].upper() if match else None


def clean_gold(answer: str) -> str:
    """Returns a gold answer as one capital letter. Raises InputError if it names none."""
    if letter := _letter(answer):
        return letter
    raise InputError(f"the grader multiple_choice needs a letter as the gold answer, not {answer[:60]!r}")


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades the letter in the last box, or without a box the one that a finished completion announces last."""
    boxed = last_boxed(completion)
    letter = _letter(_ANNOUNCEMENT.split(completion)[-1] if boxed is None else boxed)
    correct = letter == clean_gold(answer) and (boxed is not None or not truncated)
    return Grade(correct, boxed is not None and letter is not None, float(correct))


MULTIPLE_CHOICE = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template="Work through the question, then give the letter of the best option in \\boxed{}.\n\n{problem}",
    target=boxed_target,
    clean_gold=clean_gold,
)
