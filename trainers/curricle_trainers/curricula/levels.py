"""Which training problems a step sees. Only AdaRFT keeps state, and that is one number."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.problem import Problem
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.schedule import Schedule


@lru_cache(maxsize=64)
def _shuffled(size: int, *seed: object) -> NDArray[np.int64]:
    # NumPy promises this generator's stream for ever, and does not promise default_rng's.
    return np.random.RandomState(derive_seed("order", *seed) % 2**32).permutation(size)


def _nth(rows: Sequence[int], n: int, *seed: object) -> int:
    """Item `n` of an endless run of shuffles of `rows`."""
    lap, place = divmod(n, len(rows))
    return rows[_shuffled(len(rows), lap, *seed)[place]]


class Sampler:
    def __init__(
        self,
        config: TrialConfig,
        schedule: Schedule,
        problems: Sequence[Problem],
        pass_rates: Sequence[float] | None,
    ) -> None:
        self._config, self._schedule = config, schedule
        self._order = CURRICULA[config.curriculum.name].order
        self._rows: dict[int, list[int]] = defaultdict(list)
        for index, problem in enumerate(problems):
            self._rows[problem.difficulty].append(index)
        if empty := sorted({level for levels in schedule.phase_levels for level in levels} - set(self._rows)):
            raise InputError(
                f"dataset.filter or dataset.max_prompt_tokens leaves no training problem at level {empty[0]}"
            )
        ratings = [p.rating or 0.0 for p in problems] if pass_rates is None else [100 * (1 - r) for r in pass_rates]
        self._ratings = np.array(ratings)
        self.target = config.curriculum.initial_difficulty
        """The rating that AdaRFT aims at."""

    def batch(self, step: int) -> list[int]:
        """Indices of the step's problems."""
        seed, levels = self._config.seed, self._schedule.levels(step)
        epoch, positions = self._schedule.positions(step)
        if self._order == "adaptive":
            nearest = self._ranked(np.abs(self._ratings - self.target), seed, step)
            return [nearest[i % len(nearest)] for i in range(len(positions))]
        if self._order == "easiest_first":
            ranked = self._ranked(self._ratings, seed)
            before = 0 if self._config.train.epochs else epoch * self._schedule.epoch_size
            return [ranked[(before + i) % len(ranked)] for i in positions]
        if self._config.train.epochs:
            rows = [index for level in levels for index in self._rows[level]]
            return [_nth(rows, i, seed, epoch, levels) for i in positions]
        # Each round takes one problem from every level, so any stretch of an epoch is even.
        drawn = [(_nth(levels, i, seed, epoch, "levels"), i // len(levels)) for i in positions]
        return [_nth(self._rows[level], turn, seed, epoch, level) for level, turn in drawn]

    def observe(self, reward: float) -> None:
        """Takes a step's mean reward, scaled to 0-1."""
        if self._order == "adaptive":
            settings = self._config.curriculum
            move = settings.step_size * math.tanh(settings.sensitivity * (reward - settings.target_reward))
            self.target = min(100.0, max(0.0, self.target + move))

    @staticmethod
    def _ranked(keys: NDArray[np.float64], *seed: object) -> list[int]:
        return np.lexsort((_shuffled(len(keys), "ties", *seed), keys)).tolist()
