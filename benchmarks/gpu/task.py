"""A plugin whose rewards differ within a group even for random weights, so that every sample has a gradient.

It registers itself without `import curricle`, which needs more packages than the trainer does.
"""

import string
import zlib

from curricle_datasets.core.registry import FROM_PLUGIN
from curricle_datasets.dataset import TASKS
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade, Problem
from curricle_datasets.tasks.base import GeneratedTask


def grade(completion, answer, truncated):
    reward = zlib.crc32(completion.encode(errors="replace")) / 2**32
    return Grade(correct=reward > 0.5, format_ok=True, reward=reward)


def letters(level, rng, prompt=16, target=16):
    """Each letter is one token."""
    problem, trace = ("".join(rng.choices(string.ascii_lowercase, k=size)) for size in (prompt, target))
    return Problem(problem, "a", trace)


GRADERS.add("checksum", Grader(grade, (0.0, 1.0), "{problem}", lambda problem: problem.trace), FROM_PLUGIN)
TASKS.add("letters", GeneratedTask(letters, "checksum", train_size=512, eval_size=2), FROM_PLUGIN)
