"""Countdown: make a target from `level` numbers, using each once, with + - * / and parentheses."""

from random import Random
from typing import NamedTuple

from curricle_datasets.graders.countdown import puzzle_of
from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, distinct, pick

MAX_NUMBER = 99
MAX_RESULT = 999


class Term(NamedTuple):
    """A value, and the expression that makes it."""

    value: int
    expression: str

    @property
    def operand(self) -> str:
        """The expression as part of a larger one."""
        return self.expression if self.expression.isdigit() else f"({self.expression})"


def generate(level: int, rng: Random) -> Problem:
    """Returns a puzzle of `level` numbers. They are joined two at a time, and the last result is the target."""
    numbers = [between(rng, 1, MAX_NUMBER) for _ in range(level)]
    terms = [Term(number, str(number)) for number in numbers]
    steps = []
    while len(terms) > 1:
        pair = distinct(rng, terms, 2)
        smaller, larger = sorted(pair)
        sign, result = pick(rng, _operations(larger.value, smaller.value))
        steps.append(f"{larger.value} {sign} {smaller.value} = {result}.")
        for used in pair:
            terms.remove(used)
        terms.append(Term(result, f"{larger.operand} {sign} {smaller.operand}"))
    target, solution = terms[0]
    question = (
        f"Write an expression that equals {target} from the numbers {', '.join(map(str, numbers))}. "
        "Use each of them exactly once, with +, -, *, / and parentheses."
    )
    return Problem(question, f"{solution} = {target}", " ".join(steps), level)


def split_key(problem: Problem) -> str:
    """Returns the target and the sorted numbers, so that a training puzzle never returns reordered in evaluation."""
    numbers, target = puzzle_of(problem.answer)
    return f"{target} from {' '.join(numbers)}"


def _operations(larger: int, smaller: int) -> list[tuple[str, int]]:
    """Returns each (sign, result) whose result is a whole number in range. Subtraction or division always is."""
    results = [("+", larger + smaller), ("-", larger - smaller), ("*", larger * smaller)]
    if larger % smaller == 0:
        results.append(("/", larger // smaller))
    return [(sign, result) for sign, result in results if 1 <= result <= MAX_RESULT]


COUNTDOWN = GeneratedTask(
    generate=generate,
    grader="countdown",
    levels=range(2, 11),
    train_levels=range(2, 6),
    eval_levels=range(2, 8),
    split_key=split_key,
)
