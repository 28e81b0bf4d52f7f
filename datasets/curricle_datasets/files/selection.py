"""Chooses a file's training and evaluation problems by their index. The order is that of `splits.shuffled`."""

from collections.abc import Iterable, Mapping

import numpy as np

from curricle_datasets.core.hashing import digest
from curricle_datasets.files.splits import wording
from curricle_datasets.files.stored import INDEX, Index
from curricle_datasets.files.table import Table

Levels = dict[int, Index]


def shuffled(table: Table, seed: int, ties_in_file_order: bool) -> Index:
    """Returns the entries in an order that follows from the seed and the problems, and not from that of the rows."""
    index = table.index()

    def order() -> Index:
        _, first, group = np.unique(index["wording"], return_index=True, return_inverse=True)
        hashes = np.zeros(len(index), "u8")
        first_rows = np.sort(first)  # so that the file is read from its start to its end
        hashes[first_rows] = np.fromiter(
            (int(digest(seed, wording(p)), 16) for p in table.select(index[first_rows])), "u8"
        )
        # Only copies with different answers need the text of those.
        disputed = np.flatnonzero(np.isin(group, group[index["reply"] != index["reply"][first][group]]))
        answers = np.array([problem.answer for problem in table.select(index[disputed])], dtype=object)
        ranks = np.zeros(len(index), "i8")
        ranks[disputed] = np.unique(answers, return_inverse=True)[1]
        ties = () if ties_in_file_order else (index["columns"], index["row"])
        return np.lexsort((*ties, ranks, hashes[first][group]))

    return index[table.remembered(order, "order", seed, ties_in_file_order)]


def by_level(index: Index) -> Levels:
    """Returns the entries grouped by level, lowest first, keeping their order within each."""
    return {level: index[index["level"] == level] for level in np.unique(index["level"]).tolist()}


def take(levels: Mapping[int, Index], chosen: Iterable[int], size: int | None) -> Index:
    """Returns the first `size` entries of each chosen level, or all of them if `size` is None."""
    return np.concatenate([np.empty(0, INDEX), *(levels[level][:size] for level in chosen)])


def without(index: Index, wordings: Index) -> Index:
    """Returns the entries that have none of these wordings."""
    return index[~np.isin(index["wording"], wordings)]


def without_copies(index: Index) -> Index:
    """Returns the first of each level's copies of a problem."""
    keys = np.stack([index["level"].astype("u8"), index["wording"], index["reply"]], axis=1)
    return index[np.sort(np.unique(keys, axis=0, return_index=True)[1])]


def split(levels: Levels, train_levels: Iterable[int], fraction: float) -> tuple[Levels, Levels]:
    """Returns the training entries and the evaluation entries, by level. No wording is in both."""
    held = np.concatenate([_held_out(index, fraction) for index in levels.values()])
    training = {level: without(levels[level], held) for level in train_levels}
    seen, evaluation = np.concatenate([index["wording"] for index in training.values()]), {}
    for level, index in levels.items():
        # Held-out rows go first, so that a capped level asks the same questions whether or not it is trained on.
        unseen = without(index, seen)
        evaluation[level] = unseen[np.argsort(~np.isin(unseen["wording"], held), kind="stable")]
    return training, evaluation


def _held_out(index: Index, fraction: float) -> Index:
    """Returns the first `fraction` of a level's wordings: at least one unless that is 0, and never all."""
    wordings = index["wording"][np.sort(np.unique(index["wording"], return_index=True)[1])]
    count = max(1, round(fraction * len(wordings))) if fraction else 0
    return wordings[: min(count, len(wordings) - 1)]


def content(index: Index) -> str:
    """Returns a hash that names the problems, in their order, as `splits.content` does."""
    return _hash_of(index["row"])


def columns_content(index: Index) -> str | None:
    """Returns a hash of the problems' kept columns, or None if they have none."""
    return _hash_of(index["columns"]) if index["columns"].any() else None


def _hash_of(hashes: Index) -> str:
    return digest([f"{number:016x}" for number in hashes.tolist()])
