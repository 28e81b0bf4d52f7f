"""SEC, the Self-Evolving Curriculum (Chen et al., arXiv 2505.14970): a bandit whose arms are the levels.

    p = softmax(Q / temperature)
    Q = (1 - alpha) Q + alpha r

Q starts at 0. r is the mean of |A| over a level's responses in a step, with GRPO's advantages whatever the algorithm.
As in the authors' code, a level that was not drawn has r = 0.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from curricle_datasets.core.options import Options
from curricle_datasets.core.section import Positive, Share
from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, Feedback, SamplerInputs
from curricle_trainers.curricula.weighted import WeightedSampler


class Bandit(WeightedSampler):
    """Favours the levels whose responses have lately differed most in reward."""

    def __init__(self, inputs: SamplerInputs, alpha: Share = 0.5, temperature: Positive = 1.0) -> None:
        super().__init__(inputs)
        self._alpha, self._temperature = alpha, temperature
        self._values = np.zeros(len(self.levels))

    def weights(self, step: int) -> Mapping[int, float]:
        weights = np.exp((self._values - self._values.max()) / self._temperature)
        return dict(zip(self.levels, (weights / weights.sum()).tolist(), strict=True))

    def observe(self, feedback: Feedback) -> dict[str, float]:
        centred = feedback.rewards - feedback.rewards.mean(axis=1, keepdims=True)
        signal = np.abs(centred).mean(axis=1) / (feedback.rewards.std(axis=1, ddof=1) + 1e-6)
        drawn = np.array([problem.difficulty for problem in feedback.problems])
        payoffs = np.array([signal[drawn == level].mean() if level in drawn else 0.0 for level in self.levels])
        self._values = (1 - self._alpha) * self._values + self._alpha * payoffs
        return {
            f"bandit_value/d{level:02}": float(value) for level, value in zip(self.levels, self._values, strict=True)
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"values": self._values.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._values = np.array(state["values"])


CURRICULA.add(
    "bandit",
    CurriculumSpec(Bandit, order="bandit", options=Options.of(Bandit, 1), needs_rewards=True, min_group_size=2),
)
