"""A task that only the image can solve: lower-case letters for a red picture, and capitals for a blue one."""

import random

import PIL.Image

import curricle
from curricle_datasets.picture import Picture


def draw(size, colour, seed):
    noise = PIL.Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))
    return PIL.Image.blend(PIL.Image.new("RGB", size, colour), noise, 0.3)


@curricle.reward("case", reward_range=(0.0, 1.0))
def case(completion, answer, truncated):
    first, last = "az" if answer == "red" else "AZ"
    share = sum(first <= character <= last for character in completion) / max(1, len(completion))
    return curricle.Grade(correct=share > 0.5, format_ok=not truncated, reward=share)


@curricle.task("colours", grader="case", train_levels=(1, 2), disjoint=False)
def colours(level, rng, shuffled=False, side=0):
    """Every problem has the same text. `shuffled` gives each the image of some other problem."""
    colour, other, seed = rng.choice(["red", "blue"]), rng.choice(["red", "blue"]), rng.randrange(2**32)
    image = Picture.drawn(draw, (side or 28 + 28 * level, side or 56), other if shuffled else colour, seed)
    return curricle.Problem("Which?", colour, trace="abc" if colour == "red" else "ABC", image=image)
