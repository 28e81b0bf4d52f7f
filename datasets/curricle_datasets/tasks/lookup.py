"""A task for positive controls: a tiny model can learn it from sparse rewards, but not from a hard level alone.

A problem such as `4821 3 c` has a serial number, a count and a key. The answer is the key and its letter in a fixed
table, that many times: `cwcwcw`. The trace has a random letter in each place, so SFT teaches the format and nothing of
the table. Such a guess is right once in 8^level.
"""

from random import Random

from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade, Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, pick

TABLE = {"a": "y", "b": "s", "c": "w", "d": "u"}
LETTERS = "stuvwxyz"


def generate(level: int, rng: Random) -> Problem:
    """Returns a problem whose answer has `level` pairs."""
    key = pick(rng, tuple(TABLE))
    guess = "".join(key + pick(rng, LETTERS) for _ in range(level))
    return Problem(f"{between(rng, 1000, 9999)} {level} {key}", (key + TABLE[key]) * level, guess, level)


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Pays 1 for exactly the answer, and else 0. The format is good if the length is right."""
    correct = completion == answer and not truncated
    return Grade(correct, len(completion) == len(answer) and not truncated, float(correct))


GRADERS.add("lookup", Grader(grade, (0.0, 1.0), "{problem}", lambda problem: problem.trace or ""))
LOOKUP = GeneratedTask(generate, "lookup", train_levels=(1, 2, 6), train_size=256, eval_size=64, levels=range(1, 10))
