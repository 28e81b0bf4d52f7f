"""The grader `math`, for mathematical answers, which are compared by value.

The reward is 1 for a right answer and 0 otherwise, with nothing for the format.
"""

import re

from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.boxed import boxed_target
from curricle_datasets.graders.marks import conclusion, marks_in
from curricle_datasets.graders.stated import readings
from curricle_datasets.problem import Grade


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades the last answer that is marked after any thinking, or else the one on which a finished completion ends."""
    from curricle_datasets.graders.equivalence import same

    text = conclusion(completion, truncated)
    marks = marks_in(text, truncated)
    # Several values are right as the members of the gold's list, or as spellings of the gold itself.
    correct = any(
        all(same(answer, value) for value in values) or (len(values) > 1 and same(answer, ", ".join(values)))
        for values in readings(text, marks, truncated)
        if values and values[-1]
    )
    firm = [mark for mark in marks if mark.kind != "phrase"]
    return Grade(correct, bool(firm and firm[-1].text.strip()), float(correct))


def prepare() -> None:
    """Imports SymPy, and makes the LaTeX parser build its tables."""
    grade(r"\boxed{\sqrt{\frac{x^2}{4}}}", "(x + 1) / 2", False)
    grade("It is 2y = 4x.", "y = 2x", False)


def clean_gold(answer: str) -> str:
    """Returns a gold answer with an integer's padding removed: `025` and `25.0` become `25`."""
    return re.sub(r"^(-?)0*(\d+)(?:\.0+)?$", r"\1\2", answer)


def doubt(answer: str) -> str | None:
    """Returns why a gold answer is no mathematics, if it reads as prose or code."""
    formula = re.sub(r"\\(?:text\w*|mbox|begin|end)\s*\{[^{}]*\}|\\[a-zA-Z]+", " ", answer)
    if len(re.findall(r"[^\W\d_]{3,}", formula)) > 5:
        return f"the answer {answer[:60]!r} is prose, and the grader math compares values"
    return None


MATH = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template="Work through the problem step by step, then give the final answer in \\boxed{}.\n\n{problem}",
    target=boxed_target,
    isolated=True,
    prepare=prepare,
    clean_gold=clean_gold,
    doubt=doubt,
)
