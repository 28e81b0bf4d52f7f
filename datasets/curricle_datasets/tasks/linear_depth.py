"""MathGAP's LinearDepth: one count, carried through a chain of comparisons and transfers."""

from random import Random

from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, coin, distinct, pick
from curricle_datasets.tasks.vocabulary import ATTRIBUTES, MEASURES, NAMES, THINGS

LEAST, MOST = 2, 20
"""The range of every amount that a problem states."""


def generate(level: int, rng: Random) -> Problem:
    """Returns a problem of `level` steps among `level + 1` people."""
    things = _things(rng)
    holder, *others = distinct(rng, NAMES, level + 1)
    count = between(rng, LEAST, MOST)
    premises = [f"{holder} has {count} {things}."]
    trace = premises.copy()
    for other in others:
        # Each amount is drawn from those that keep the count valid, so no depth needs a search.
        rises = coin(rng) or count < 2 * LEAST
        amount = between(rng, LEAST, MOST if rises else min(MOST, count - LEAST))
        if coin(rng):
            premise = _comparison(rng, *((other, holder) if rises else (holder, other)), amount, things)
            holder = other
        elif rises:
            premise = f"{holder} then gets {amount} {things} from {other}."
        else:
            premise = f"{holder} then gives {amount} {things} to {other}."
        result = count + amount if rises else count - amount
        premises.append(premise)
        trace.append(f"{premise} So {holder} has {count} {'+' if rises else '-'} {amount} = {result} {things}.")
        count = result
    question = f"How many {things} does {holder} have now?"
    return Problem(" ".join([*premises, question]), str(count), " ".join(trace), level)


def _things(rng: Random) -> str:
    kind = between(rng, 0, 2)
    if kind == 0:
        return pick(rng, MEASURES)
    return pick(rng, THINGS) if kind == 1 else f"{pick(rng, ATTRIBUTES)} {pick(rng, THINGS)}"


def _comparison(rng: Random, richer: str, poorer: str, amount: int, things: str) -> str:
    if coin(rng):
        return f"{richer} has {amount} more {things} than {poorer}."
    return f"{poorer} has {amount} fewer {things} than {richer}."


LINEAR_DEPTH = GeneratedTask(
    generate=generate, levels=range(1, 101), train_levels=range(1, 6), eval_levels=range(1, 19)
)
