"""Integer answers, rewarded as in App. C.2 of the curriculum paper."""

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
    gold = as_integer(answer)
    if gold is None:
        raise InputError(f"the grader mathgap needs an integer as the gold answer, not {answer[:60]!r}")
    given, parsed = split(completion)
    # `21 + 4 = 25 apples` commits to one number, and `24 or 25` does not.
    claimed = set(numbers_in(given.rpartition("=")[2]))
    # Reasoning that was cut off has not answered, whichever number it had reached.
    correct = claimed == {gold} and (parsed or not truncated)
    reward = TRUNCATED if truncated else parsed + (as_integer(given) is not None) + 4.0 * correct
    return Grade(correct, well_formed(completion), reward)


def clean_gold(answer: str) -> str:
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
