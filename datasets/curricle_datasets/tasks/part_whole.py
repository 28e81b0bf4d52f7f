"""MathGAP's PartWhole: the total of what several people hold."""

from itertools import accumulate
from random import Random
from typing import Literal

from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, coin, distinct, pick
from curricle_datasets.tasks.linear_depth import LEAST, MOST
from curricle_datasets.tasks.vocabulary import ATTRIBUTES, CATEGORIES, NAMES


def generate(level: int, rng: Random, trace: Literal["one_step", "stepwise"] = "one_step") -> Problem:
    """Returns a problem about `level` people. Its trace adds their counts in one equation, or one at a time."""
    category, members = pick(rng, CATEGORIES)
    attribute = f"{pick(rng, ATTRIBUTES)} " if coin(rng) else ""
    whole = attribute + category
    counts = [between(rng, LEAST, MOST) for _ in range(level)]
    premises = [
        f"{name} has {count} {attribute}{pick(rng, members)}."
        for name, count in zip(distinct(rng, NAMES, level), counts, strict=True)
    ]
    if trace == "one_step":
        steps = [*premises, f"Together they have {' + '.join(map(str, counts))} = {sum(counts)} {whole}."]
    else:
        steps = premises[:1] + [
            f"{premise} That makes {before} + {count} = {before + count} {whole}."
            for premise, count, before in zip(premises[1:], counts[1:], accumulate(counts), strict=False)
        ]
    question = f"How many {whole} do they have together?"
    return Problem(" ".join([*premises, question]), str(sum(counts)), " ".join(steps), level)


PART_WHOLE = GeneratedTask(generate=generate, levels=range(2, 101), train_levels=range(2, 11), eval_levels=range(2, 20))
