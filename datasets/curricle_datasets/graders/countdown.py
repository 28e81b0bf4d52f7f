"""The grader `countdown`, for an expression that makes a target from given numbers. The reward is 1 or 0.

The gold answer is one solution as an equation, such as `(7 - 3) * 6 = 24`, which states both the numbers and the
target. Any other solution is as good. Expressions are parsed, and never executed.
"""

import operator
import re
from fractions import Fraction

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.tags import PREFILL, split_answer, well_formed
from curricle_datasets.problem import Grade, Problem

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
PRECEDENCE = {"(": 0, "+": 1, "-": 1, "*": 2, "/": 2}
SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "\N{DIVISION SIGN}": "/"})
NUMBER = re.compile("[0-9]+")
TOKEN = re.compile(r"[0-9]+|\S")
EQUATION = re.compile(r"([^=]{1,2000})=\s*(0|-?[1-9][0-9]{0,99})\s*")


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades a completion. It is correct if it uses each number once, and its exact value is the target."""
    numbers, target = puzzle_of(answer)
    expression, equals, claimed = split_answer(completion)[0].translate(SIGNS).partition("=")
    # An expression that was cut off may have been about to go on.
    finished = not truncated or "</answer>" in completion
    # The numbers are compared as text and first, so arithmetic is only ever done on the puzzle's own.
    correct = (
        finished
        and sorted(NUMBER.findall(expression)) == numbers
        and (not equals or claimed.strip() == str(target))
        and value_of(expression) == target
    )
    return Grade(correct, well_formed(completion), float(correct))


def puzzle_of(answer: str) -> tuple[list[str], int]:
    """Returns a gold answer's numbers, as sorted text, and its target. Raises InputError for no true equation."""
    match = EQUATION.fullmatch(answer.translate(SIGNS))
    if not match or value_of(match[1]) != int(match[2]):
        raise InputError(
            f"the grader countdown needs a true equation as the gold answer, such as (7 - 3) * 6 = 24, "
            f"not {answer[:60]!r}"
        )
    return sorted(NUMBER.findall(match[1])), int(match[2])


def value_of(expression: str) -> Fraction | None:
    """Returns the exact value of whole numbers joined by + - * / and parentheses, or None for any other text.

    It keeps its own stacks, so nesting has no limit. A minus sign only subtracts, and division by zero gives None.
    """
    values: list[Fraction] = []
    pending: list[str] = []
    wants_operand = True

    def apply_down_to(precedence: int) -> None:
        while pending and PRECEDENCE[pending[-1]] >= precedence:
            right = values.pop()
            values.append(OPERATIONS[pending.pop()](values.pop(), right))

    try:
        for token in TOKEN.findall(expression):
            if wants_operand and token == "(":
                pending.append(token)
            elif wants_operand and NUMBER.fullmatch(token):
                values.append(Fraction(int(token)))
                wants_operand = False
            elif not wants_operand and token in OPERATIONS:
                apply_down_to(PRECEDENCE[token])
                pending.append(token)
                wants_operand = True
            elif not wants_operand and token == ")":
                apply_down_to(1)
                if not pending:
                    return None
                pending.pop()
            else:
                return None
        if wants_operand:
            return None
        apply_down_to(1)
    except ZeroDivisionError:
        return None
    return None if pending else values[0]


def clean_gold(answer: str) -> str:
    """Returns a gold answer without the space around it. Raises InputError unless it is a true equation."""
    puzzle_of(answer)
    return answer.strip()


def sft_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, and the left side of the gold equation in its tags."""
    return f"{problem.trace or ''}</think><answer>{problem.answer.partition('=')[0].strip()}</answer>"


EXPRESSION = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template="Solve the problem. Reply as <think>reasoning</think><answer>expression</answer>.\n\n{problem}",
    target=sft_target,
    prefill=PREFILL,
    clean_gold=clean_gold,
)
