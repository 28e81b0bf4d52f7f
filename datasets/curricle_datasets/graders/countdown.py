"""The grader `countdown`, for an expression that makes a target from given numbers. The reward is 1 or 0.

The gold answer is one solution as an equation, such as `(7 - 3) * 6 = 24`, which states both the numbers and the
target, or the object `{"target": 24, "numbers": [7, 3, 6]}`. Any solution is right.
Expressions are parsed, and never executed.
"""

import json
import operator
import re
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field, ValidationError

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
MAX_SOLVED = 5
"""The most numbers for which SFT's target is found by search, where the gold answer states no solution."""


class Puzzle(BaseModel):
    """A gold answer that states no solution, as in TinyZero's data."""

    target: int
    numbers: list[Annotated[int, Field(ge=0, lt=10**18)]] = Field(
        min_length=1, max_length=100, validation_alias=AliasChoices("numbers", "nums")
    )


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
    """Returns a gold answer's numbers, as sorted text, and its target. Raises InputError if it has none."""
    if answer.lstrip().startswith("{"):
        try:
            puzzle = Puzzle.model_validate_json(answer)
        except ValidationError:
            raise InputError(
                f"the grader countdown needs an object with a whole `target` and whole `numbers`, not {answer[:60]!r}"
            ) from None
        return sorted(map(str, puzzle.numbers)), puzzle.target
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
    """Returns a gold answer in its plain spelling. Raises InputError unless it is a true equation or a puzzle."""
    numbers, target = puzzle_of(answer)
    if answer.lstrip().startswith("{"):
        return json.dumps({"target": target, "numbers": sorted(map(int, numbers))})
    return answer.strip()


def solution_of(answer: str) -> str:
    """Returns an expression that solves a gold answer's puzzle. Raises InputError if none is found."""
    if not answer.lstrip().startswith("{"):
        return answer.partition("=")[0].strip()
    numbers, target = puzzle_of(answer)

    @cache
    def reachable(places: frozenset[int]) -> dict[Fraction, str]:
        if len(places) == 1:
            return {Fraction(numbers[min(places)]): numbers[min(places)]}
        found: dict[Fraction, str] = {}
        for left in (frozenset(own) for size in range(1, len(places)) for own in combinations(sorted(places), size)):
            for (a, first), (b, second) in product(reachable(left).items(), reachable(places - left).items()):
                for sign, operation in OPERATIONS.items():
                    if b or sign != "/":
                        found.setdefault(operation(a, b), f"({first} {sign} {second})")
                if len(places) == len(numbers) and target in found:
                    return found
        return found

    if len(numbers) > MAX_SOLVED or not (found := reachable(frozenset(range(len(numbers)))).get(Fraction(target))):
        raise InputError(f"SFT needs a solution of {answer[:80]}, and none was found. Give the answer as an equation")
    return found.removeprefix("(").removesuffix(")")


def sft_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, and a solution in its tags."""
    return f"{problem.trace or ''}</think><answer>{solution_of(problem.answer)}</answer>"


EXPRESSION = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template="Solve the problem. Reply as <think>reasoning</think><answer>expression</answer>.\n\n{problem}",
    target=sft_target,
    prefill=PREFILL,
    clean_gold=clean_gold,
    takes_objects=True,
)
