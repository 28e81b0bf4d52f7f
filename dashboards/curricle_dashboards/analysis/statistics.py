"""Intervals and tests that count the variation of both seeds and problems. docs/statistics.md has the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
Z = 1.959963984540054


def wilson(rate: Any, n: Any) -> tuple[Any, Any]:
    """Returns Wilson's 95% interval of a rate in `n` independent tries. Takes numbers or arrays."""
    low, high = _wilson(rate, n)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def _wilson(rate: Any, n: Any) -> tuple[Any, Any]:
    """Returns the ends of Wilson's interval, which rounding may have carried just past 0, 1 or the rate."""
    centre, spread = rate + Z**2 / (2 * n), Z * (rate * (1 - rate) / n + Z**2 / (4 * n**2)) ** 0.5
    return (centre - spread) / (1 + Z**2 / n), (centre + spread) / (1 + Z**2 / n)


@lru_cache(maxsize=4096)
def _student(df: int, alpha: float) -> float:
    return float(stdtrit(df, alpha / 2))


@dataclass(frozen=True)
class MeanEstimate:
    """A mean over seeds and problems, with the variance that each of the two adds to it."""

    mean: float
    seeds: int
    problems: int
    seed_variance: float
    """The squared standard error over the seeds' means."""
    problem_variance: float
    """The squared standard error over the problems' means, less the part that `seed_variance` already has."""
    problem_df: int
    nonzero: int
    """The problems with any score but 0. Of a difference, those on which the two sides ever differed."""
    seeds_agree: bool = False
    """Whether every seed has the same scores, as at a shared step 0. They are then one set of answers."""

    @classmethod
    def of(cls, strata: Sequence[Floats]) -> Self:
        """Returns the sum of the strata's means. Each is (seeds, its own problems), with any weight multiplied in.

        Levels and benchmarks are chosen, not drawn, so the differences between strata are not noise.
        """
        return cls.weighted(strata, np.ones((1, len(strata))))[0]

    @classmethod
    def weighted(cls, strata: Sequence[Floats], weights: Floats) -> list[Self]:
        """Returns a weighted sum of the strata's means for each row of `weights`, which is (sums, strata)."""
        seeds, sizes = len(strata[0]), np.array([stratum.shape[1] for stratum in strata])
        scores, starts, used = np.concatenate(strata, axis=1), np.cumsum(sizes) - sizes, weights != 0

        def of_the_mean(squares: Floats) -> Floats:
            return weights**2 @ (np.add.reduceat(squares, starts) / (sizes * np.maximum(sizes - 1, 1)))

        cells = np.add.reduceat(scores, starts, axis=1) / sizes
        centred = scores - np.repeat(cells, sizes, axis=1)
        by_problem, by_seed = centred.mean(axis=0), weights @ cells.T
        a = e = np.zeros(len(weights))
        if seeds > 1:
            a = by_seed.var(axis=1, ddof=1) / seeds
            e = of_the_mean(((centred - by_problem) ** 2).sum(axis=0)) / (seeds * (seeds - 1))
        b, lone = of_the_mean(by_problem**2), used @ (sizes == 1).astype(int)
        for row in np.flatnonzero(lone):  # a lone problem has no spread, so it borrows that of all the problems
            means = np.repeat(weights[row], sizes) * scores.mean(axis=0)
            b[row] += lone[row] * means[np.repeat(used[row], sizes)].var()
        problems, nonzero = used @ sizes, used @ np.add.reduceat((np.abs(scores) > 1e-12).any(axis=0), starts)
        df = np.maximum(problems - used.sum(axis=1), 1)
        fields = by_seed.mean(axis=1), problems, a, np.maximum(b - e, 0), df, nonzero, a + e < 1e-18
        columns = (own.tolist() for own in fields)
        return [cls(mean, seeds, *rest) for mean, *rest in zip(*columns, strict=True)]

    def half_width(self, alpha: float = ALPHA) -> float:
        """Returns the half-width of the interval at level `alpha`, with Student's t for seeds and for problems."""
        by_seeds = _student(max(self.seeds - 1, 1), alpha) ** 2 * self.seed_variance
        return sqrt(by_seeds + _student(self.problem_df, alpha) ** 2 * self.problem_variance)

    def interval(self) -> tuple[float, float]:
        """Returns the 95% interval, symmetric about the mean."""
        return self.mean - self.half_width(), self.mean + self.half_width()

    def rate_interval(self) -> tuple[float, float]:
        """Returns Wilson's interval, for as many independent tries as would give this half-width."""
        rate, half = min(max(self.mean, 0.0), 1.0), self.half_width()
        spread, answers = rate * (1 - rate), self.problems * (1 if self.seeds_agree else self.seeds)
        tries = min(spread * (Z / half) ** 2, answers) if min(half, spread) > 1e-9 else self.problems
        low, high = _wilson(rate, tries)
        return min(max(low, 0.0), rate), min(max(high, rate), 1.0)

    def rate_half_width(self, alpha: float = ALPHA) -> float:
        """Returns the half-width for a difference of rates.

        Where nothing varied, it is the rate that this many problems could miss.
        """
        varied = self.seed_variance + self.problem_variance > 1e-18
        return self.half_width(alpha) if varied else 1 - (alpha / 2) ** (1 / self.problems)

    def difference_interval(self, rate: bool = False) -> tuple[float, float]:
        """Returns the 95% interval of a difference. It excludes 0 exactly when `p_value` is below 0.05."""
        half = self.rate_half_width() if rate else self.half_width()
        limit = max(1.0, abs(self.mean)) if rate else inf
        low, high = max(self.mean - half, -limit), min(self.mean + half, limit)
        return (min(low, 0.0), max(high, 0.0)) if self._reaches_zero(ALPHA, rate) else (low, high)

    def p_value(self, rate: bool = False) -> float:
        """Returns the level at which a difference's interval just reaches 0, and no less than a sign test's."""
        if self._reaches_zero(1.0, rate):
            return 1.0
        # The search stays on the side of 0.05 that the interval is on, so its last digits cannot contradict it.
        low, high = (ALPHA, 1.0) if self._reaches_zero(ALPHA, rate) else (2.0**-40, ALPHA)
        for _ in range(30):
            middle = sqrt(low * high)
            low, high = (middle, high) if self._reaches_zero(middle, rate) else (low, middle)
        return max(low, self._sign_test)

    @property
    def _sign_test(self) -> float:
        """The least p that a sign test could give on the problems that differ."""
        return 2.0 ** (1 - self.nonzero)

    def _reaches_zero(self, alpha: float, rate: bool) -> bool:
        if alpha <= self._sign_test:
            return True
        return (self.rate_half_width(alpha) if rate else self.half_width(alpha)) >= abs(self.mean) - 1e-12

    def detectable(self, comparisons: int) -> float:
        """Returns the true difference that four such studies in five would find, among this many comparisons."""
        return self.half_width(ALPHA / comparisons) + self.half_width(2 * (1 - POWER))


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns p-values corrected by Holm's method, so that the chance of any false claim is at most the level."""
    corrected, largest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = corrected[index] = min(1.0, max(largest, p_values[index] * (len(p_values) - rank)))
    return corrected
