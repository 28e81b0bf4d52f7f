"""Version 1 of the graders `math` and `multiple_choice`, which read only the last box, in the thinking too."""

import re
from dataclasses import replace

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.boxed import last_boxed, with_box
from curricle_datasets.graders.math import MATH
from curricle_datasets.graders.multiple_choice import MULTIPLE_CHOICE
from curricle_datasets.problem import Grade, Problem

_CHOICE = re.compile(r"[\s($*]*([A-Za-z])[*$]*(?:[ \t]*(?:\n|$)|\)(?!\s*(?:or|and)\b)|[.:](?:\s|\*|$))")
_ANNOUNCEMENT = re.compile(r"<answer>|answer(?:\s+is:?|\**:)", re.IGNORECASE)


def _grade_math(completion: str, answer: str, truncated: bool) -> Grade:
    from curricle_datasets.graders.earlier import equivalence_1

    boxed = last_boxed(completion)
    if boxed is not None:
        correct = equivalence_1.same(answer, boxed)
    else:
        correct = not truncated and equivalence_1.concludes(answer, completion)
    return Grade(correct, bool(boxed), float(correct))


def _prepare_math() -> None:
    _grade_math(r"\boxed{\sqrt{\frac{x^2}{4}}}", "(x + 1) / 2", False)
    _grade_math("It is 2.", "1", False)


def _letter(text: str) -> str | None:
    match = _CHOICE.match(re.sub(r"\\[a-z]+|[{}]|</answer>", "", text))
    return match[1].upper() if match else None


def _gold_letter(answer: str) -> str:
    if letter := _letter(answer):
        return letter
    raise InputError(f"the grader multiple_choice needs a letter as the gold answer, not {answer[:60]!r}")


def _grade_choice(completion: str, answer: str, truncated: bool) -> Grade:
    boxed = last_boxed(completion)
    letter = _letter(_ANNOUNCEMENT.split(completion)[-1] if boxed is None else boxed)
    correct = letter == _gold_letter(answer) and (boxed is not None or not truncated)
    return Grade(correct, boxed is not None and letter is not None, float(correct))


def _target(problem: Problem) -> str:
    return problem.trace if problem.trace and last_boxed(problem.trace) else with_box(problem)


MATH_1 = replace(MATH, grade=_grade_math, prepare=_prepare_math, target=_target)
MULTIPLE_CHOICE_1 = replace(MULTIPLE_CHOICE, grade=_grade_choice, clean_gold=_gold_letter, target=_target)
