"""Seeded orders for samplers. Each is a pure function of its arguments, so none has state to save."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.hashing import derive_seed


@lru_cache(maxsize=64)
def permutation(size: int, *seed: object) -> NDArray[np.int64]:
    """Returns the numbers below `size` in an order that follows from `seed`."""
    # NumPy promises this generator's stream for ever, and does not promise default_rng's.
    return np.random.RandomState(derive_seed("order", *seed) % 2**32).permutation(size)


def nth(rows: Sequence[int], n: int, *seed: object) -> int:
    """Returns item `n` of an endless run of shuffles of `rows`."""
    lap, place = divmod(n, len(rows))
    return rows[permutation(len(rows), lap, *seed)[place]]


def ranked(keys: NDArray[np.float64], *seed: object) -> list[int]:
    """Returns the indices of `keys` from the lowest key to the highest. `seed` breaks ties."""
    return np.lexsort((permutation(len(keys), "ties", *seed), keys)).tolist()


def choices(weights: Sequence[float] | NDArray[np.float64], count: int, *seed: object) -> list[int]:
    """Returns `count` independent draws of an index into `weights`, each in proportion to its weight."""
    cumulative = np.cumsum(weights)
    uniform = np.random.RandomState(derive_seed("choices", *seed) % 2**32).random_sample(count)
    return np.searchsorted(cumulative, uniform * cumulative[-1], side="right").tolist()
