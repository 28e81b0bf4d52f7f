"""The schedules of E2H Reasoner, easy to hard (Parashar et al., arXiv 2506.06632), as the authors' code has them.

With levels k = 0 to K - 1, the fraction t of the run that is over, and f = 2 / (K (K + 1)):

    cosine      p(k) = f (a (K - k) + (1 - a) (k + 1)), where a = (1 + cos(pi t)) / 2
    gaussian    p(k) = f + (1 - K f) q(k), where q is a normal curve of width sigma at (K - 1) t^beta that sums to 1
"""

import math
from collections.abc import Mapping

import numpy as np

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.options import Options
from curricle_datasets.core.section import Positive, Share
from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, SamplerInputs
from curricle_trainers.curricula.weighted import WeightedSampler


class Cosine(WeightedSampler):
    """Moves from weights that fall with the level to weights that rise with it."""

    def weights(self, step: int) -> Mapping[int, float]:
        count, early = len(self.levels), (1 + math.cos(math.pi * self.progress(step))) / 2
        unit = 2 / (count * (count + 1))
        return {level: unit * (early * (count - k) + (1 - early) * (k + 1)) for k, level in enumerate(self.levels)}


class Gaussian(WeightedSampler):
    """Moves a bell from the easiest level to the hardest. `min_prob` replaces the floor f; the paper's is 0."""

    def __init__(
        self, inputs: SamplerInputs, beta: Positive = 0.5, sigma: Positive = 0.5, min_prob: Share | None = None
    ) -> None:
        super().__init__(inputs)
        count = len(self.levels)
        self._beta, self._sigma = beta, sigma
        self._floor = 2 / (count * (count + 1)) if min_prob is None else min_prob
        if count * self._floor > 1 + 1e-9:
            raise InputError(f"curriculum.options.min_prob: with {count} levels it can be at most {1 / count:.4g}")

    def weights(self, step: int) -> Mapping[int, float]:
        count = len(self.levels)
        centre = (count - 1) * self.progress(step) ** self._beta
        exponents = -((np.arange(count) - centre) ** 2) / (2 * self._sigma**2)
        bell = np.exp(exponents - exponents.max())  # a narrow one would otherwise round to all zeros
        weights = self._floor + max(0.0, 1 - count * self._floor) * bell / bell.sum()
        return dict(zip(self.levels, weights.tolist(), strict=True))


CURRICULA.add("cosine", CurriculumSpec(Cosine, order="cosine", follows_length=True))
CURRICULA.add(
    "gaussian", CurriculumSpec(Gaussian, order="gaussian", options=Options.of(Gaussian, 1), follows_length=True)
)
