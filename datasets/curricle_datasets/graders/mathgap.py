"""The grader `mathgap`, for integer answers.

The reward is that of App. C.2 of "On the Limits of Curriculum Learning for Post-Training LLMs". A truncated completion
earns -2. Any other earns 1 if its answer is marked, 1 if that is a bare integer, and 4 if it is right.
"""

import re
from dataclasses import replace
from decimal import Decimal
from functools import partial

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.numbers import as_integer, numbers_in
from curricle_datasets.graders.tags import PREFILL, Splitter, split_answer, split_answer_1, tagged_target, well_formed
from curricle_datasets.problem import Grade

TRUNCATED = -2.0


def grade(completion: str, answer: str, truncated: bool, split: Splitter = split_answer) -> Grade:
    """Grades a completion. It is correct if the gold integer is the only number that its answer claims."""
    gold = as_integer(answer)
    if gold is None:
        raise InputError(f"the grader mathgap needs an integer as the gold answer, not {answer[:60]!r}")
    given, parsed = split(completion)
    # `21 + 4 = 25 apples` commits to one number, and `24 or 25` does not.
    claimed = set(numbers_in(given.rpartition("=")[2]))
    # Reasoning that was cut off has not answered, whichever number it had reached.
    correct = claimed == {gold} and (parsed or not truncated)
    is_integer = as_integer(given) is not None
    reward = TRUNCATED if truncated else 1.0 * parsed + 1.0 * is_integer + 4.0 * correct
    return Grade(correct, well_formed(completion), reward)


def clean_gold(answer: str) -> str:
    """Returns a gold answer as a plain integer. Raises InputError if it is none, or is ambiguous."""
    if re.fullmatch(r"-?[1-9]\d{0,2}\.000", answer):
        raise InputError(
            f"the answer {answer!r} may mean {answer[:-4]} or {answer.replace('.', '')}; write one of those"
        )
    if match := re.fullmatch(r"-?\d\.?(\d*)[eE]\+?(\d\d?)", answer):
        if int(match[2]) > len(match[1]):
            raise InputError(f"the answer {answer!r} may have lost digits in a spreadsheet; write it in full")
        answer = f"{Decimal(answer):f}"
    # Spreadsheets in many countries group thousands with a space, and write 27.0 as 27,0.
    gold = as_integer(re.sub(r"(?<=\d)[\s'](?=\d{3}\b)|,00?$", "", answer))
    if gold is None:
        raise InputError(f"the answer {answer[:60]!r} is not an integer, which the grader mathgap needs")
    return f"{gold:f}"


MATHGAP = Grader(
    grade=grade,
    reward_range=(TRUNCATED, 6.0),
    template="Solve the problem. Reply as <think>reasoning</think><answer>integer</answer>.\n\n{problem}",
    target=tagged_target,
    prefill=PREFILL,
    clean_gold=clean_gold,
)
MATHGAP_1 = replace(MATHGAP, grade=partial(grade, split=split_answer_1))
