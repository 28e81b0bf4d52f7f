"""Lays sequences out in one row with no padding, and each shared beginning only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from curricle_trainers.models.tokens import Tokens, image_in

KEY_COPIES = 4
"""A span's attention keeps a copy of its ancestors' keys for the backward pass. Past this many keys for each packed
token, that of short spans is computed again instead."""


@dataclass(frozen=True)
class Span:
    """Tokens that attend to each other causally, and to all the tokens of their ancestors."""

    tokens: Tokens
    ancestors: tuple[int, ...]
    position: int
    """That of its first token."""


def _common(contexts: Sequence[Tokens]) -> Tokens:
    first, last = min(contexts, default=()), max(contexts, default=())
    return first[: next((i for i, token in enumerate(first) if token != last[i]), len(first))]


def pack(contexts: Sequence[Tokens], tails: Sequence[Tokens] = ()) -> tuple[list[Span], list[tuple[int, ...]]]:
    """Spans for what all contexts begin with, the rest of each distinct context, and then each tail.

    Also gives, for each context, the spans that spell it.
    """
    common = _common(contexts)
    spans = [Span(common, (), 0)] if common else []
    root: tuple[int, ...] = (0,) if common else ()
    paths = {common: root}
    for context in contexts:
        if context not in paths:
            paths[context] = (*root, len(spans))
            spans.append(Span(context[len(common) :], root, len(common)))
    spans += [Span(tail, paths[context], len(context)) for context, tail in zip(contexts, tails, strict=False)]
    return spans, [paths[context] for context in contexts]


def _units(contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[tuple[list[int], int]]:
    """Sequences that stay together, and their total length.

    Neighbours with one image do, so that it is encoded once, for as long as their own tokens fit the budget.
    """
    units: list[tuple[list[int], int]] = []
    for i, (context, length) in enumerate(zip(contexts, lengths, strict=True)):
        if i and context == contexts[i - 1] and image_in(context) and units[-1][1] + length <= budget:
            units[-1] = [*units[-1][0], i], units[-1][1] + length
        else:
            units.append(([i], length))
    return units


def make_micro_batches(contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Cuts sequences, in order, into batches of at most `budget` packed tokens. A longer unit goes alone."""
    shared = len(_common(contexts))
    batches: list[list[int]] = []
    used = 0
    for unit, length in _units(contexts, lengths, budget):
        i, context = unit[0], contexts[unit[0]]
        cost = length + (0 if i and context == contexts[i - 1] else len(context) - shared)
        if not batches or used + cost > budget:
            batches.append([])
            used, cost = 0, length + len(context)
        batches[-1] += unit
        used += cost
    return batches


def split_across_ranks(
    contexts: Sequence[Tokens], lengths: Sequence[int], budget: int, ranks: int
) -> list[list[list[int]]]:
    """Each rank's micro-batches. All ranks get equally many, some perhaps empty, or FSDP would hang."""
    units = _units(contexts, lengths, budget)
    costs = [length + (0 if i and contexts[i] == contexts[i - 1] else len(contexts[i])) for (i, *_), length in units]
    shares: list[list[int]] = [[] for _ in range(ranks)]
    total = sum(costs)
    for (unit, _), cost, end in zip(units, costs, accumulate(costs), strict=True):
        shares[int((end - cost / 2) * ranks / total)] += unit
    dealt = [
        [
            [share[i] for i in batch]
            for batch in make_micro_batches([contexts[i] for i in share], [lengths[i] for i in share], budget)
        ]
        for share in shares
    ]
    rounds = max(map(len, dealt))
    return [batches + [[]] * (rounds - len(batches)) for batches in dealt]
