"""Packs sequences into one row with no padding, computing each shared prefix only once.

A sequence is a context (its prompt) and a tail (its response). A batch becomes a tree of spans, three deep. Two
prompts, S+A and S+B, with two responses each, are the row `S A B a1 a2 b1 b2`:

    S --+-- A --+-- a1
        |       +-- a2
        +-- B --+-- b1
                +-- b2

A span attends to itself and its ancestors (attention.py), so each token sees just what it would in its own sequence.
`pack_tree` goes on to share the beginnings of responses, which pays where they are short or alike.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from curricle_trainers.models.tokens import Tokens, image_in

KEY_COPIES = 4
"""The most keys that attention keeps for the backward pass, for each packed token.

Each span keeps a copy of its ancestors' keys. Past this limit, short spans recompute their attention instead.
"""

Cut = Callable[[Sequence[Tokens], Sequence[int], int], list[list[int]]]
"""A function like `make_micro_batches`."""


@dataclass(frozen=True)
class Span:
    """A run of tokens that attend to each other causally, and to all the tokens of their ancestors."""

    tokens: Tokens
    ancestors: tuple[int, ...]
    """The indices of the spans that come before it in its sequence, from the root down."""
    position: int
    """The index of its first token in its sequence, which is the total length of its ancestors."""


def _common_prefix(contexts: Sequence[Tokens]) -> Tokens:
    # What the first and the last in sorted order share, all between them share too.
    first, last = min(contexts, default=()), max(contexts, default=())
    for i, token in enumerate(first):
        if token != last[i]:
            return first[:i]
    return first


def pack(contexts: Sequence[Tokens], tails: Sequence[Tokens] = ()) -> tuple[list[Span], list[tuple[int, ...]]]:
    """Returns the spans of a batch, and each context's path: the indices of the spans that make it up.

    The spans are the prefix of all contexts, the rest of each distinct context, and then the tails in order. `tails`
    has one for each context, or is empty.
    """
    common = _common_prefix(contexts)
    spans = [Span(common, (), 0)] if common else []
    root: tuple[int, ...] = (0,) if common else ()
    paths = {common: root}
    for context in contexts:
        if context not in paths:
            paths[context] = (*root, len(spans))
            spans.append(Span(context[len(common) :], root, len(common)))
    spans += [Span(tail, paths[context], len(context)) for context, tail in zip(contexts, tails, strict=False)]
    return spans, [paths[context] for context in contexts]


def pack_tree(sequences: Sequence[Tokens]) -> tuple[list[Span], list[list[int]]]:
    """Returns spans in which no prefix comes twice, however deep, and the place in the row of each sequence's tokens.

    The spans below one follow it.
    """
    spans: list[Span] = []
    places: list[list[int]] = [[] for _ in sequences]
    pending: list[tuple[list[int], tuple[int, ...], int]] = [(list(range(len(sequences))), (), 0)]
    used = 0
    while pending:
        members, ancestors, start = pending.pop()
        if common := _common_prefix([sequences[i][start:] for i in members]):
            spans.append(Span(common, ancestors, start))
            for i in members:
                places[i] += range(used, used + len(common))
            ancestors, start, used = (*ancestors, len(spans) - 1), start + len(common), used + len(common)
        branches = defaultdict(list)
        for i in members:
            if len(sequences[i]) > start:
                branches[sequences[i][start]].append(i)
        pending += [(branch, ancestors, start) for branch in reversed(branches.values())]
    return spans, places


class _Unit(NamedTuple):
    """Sequences that go into one micro-batch together."""

    indices: list[int]
    length: int
    """The total length of their tails."""


def _units(contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[_Unit]:
    """Returns a unit for each sequence, except that neighbours with one image share theirs.

    The image is then encoded once, for as many of its tails as fit the budget.
    """
    units: list[_Unit] = []
    for i, (context, length) in enumerate(zip(contexts, lengths, strict=True)):
        if _repeats_context(contexts, i) and image_in(context) and units[-1].length + length <= budget:
            units[-1] = _Unit([*units[-1].indices, i], units[-1].length + length)
        else:
            units.append(_Unit([i], length))
    return units


def _repeats_context(contexts: Sequence[Tokens], i: int) -> bool:
    return i > 0 and contexts[i] == contexts[i - 1]


def make_micro_batches(contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Returns the indices of the sequences, in order, cut into micro-batches of at most `budget` packed tokens.

    `lengths` are those of the tails. A sequence or an image's group that is over the budget gets a batch to itself.
    """
    shared = len(_common_prefix(contexts))
    batches: list[list[int]] = []
    used = 0
    for unit in _units(contexts, lengths, budget):
        first = unit.indices[0]
        cost = unit.length
        if not _repeats_context(contexts, first):
            cost += len(contexts[first]) - shared
        if not batches or used + cost > budget:
            batches.append([])
            used = 0
            cost = unit.length + len(contexts[first])  # a new batch holds nothing to share
        batches[-1] += unit.indices
        used += cost
    return batches


def _even(cut: Cut, contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Returns as many micro-batches as `budget` needs, under the least budget that needs no more."""
    batches = cut(contexts, lengths, budget)
    if len(batches) < 2:
        return batches
    least = bisect_left(range(budget), True, lo=1, key=lambda less: len(cut(contexts, lengths, less)) <= len(batches))
    return cut(contexts, lengths, least)


def split_across_ranks(
    contexts: Sequence[Tokens], lengths: Sequence[int], budget: int, ranks: int, cut: Cut = make_micro_batches
) -> list[list[list[int]]]:
    """Returns each rank's micro-batches of sequence indices, with about equally many tokens for each rank.

    `cut` makes one rank's micro-batches. All ranks get equally many, some perhaps empty, or FSDP would hang.
    """
    units = _units(contexts, lengths, budget)
    costs = []
    for unit in units:
        first = unit.indices[0]
        costs.append(unit.length + (0 if _repeats_context(contexts, first) else len(contexts[first])))
    total = sum(costs)
    # With all tokens in a line and an equal stretch of it for each rank, a unit goes where its middle lies.
    assigned: list[list[int]] = [[] for _ in range(ranks)]
    for unit, cost, end in zip(units, costs, accumulate(costs), strict=True):
        assigned[int((end - cost / 2) * ranks / total)] += unit.indices
    by_rank = []
    for indices in assigned:
        batches = _even(cut, [contexts[i] for i in indices], [lengths[i] for i in indices], budget)
        by_rank.append([[indices[i] for i in batch] for batch in batches])
    most = max(map(len, by_rank))
    return [batches + [[]] * (most - len(batches)) for batches in by_rank]
