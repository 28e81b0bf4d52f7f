"""AdaRFT, Adaptive Curriculum Reinforcement Finetuning (Shi et al., arXiv 2504.05520).

Each step takes the problems rated nearest to a target T, which then follows the step's mean reward R, scaled to 0-1:

    T = clip(T + step_size tanh(sensitivity (R - target_reward)), 0, 100)

Ratings are the data's own, or else 100 (1 - the starting model's pass rate).
"""

import math
from statistics import fmean
from typing import Any

import numpy as np

from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, Feedback, Sampler, SamplerInputs
from curricle_trainers.curricula.draws import ranked


class AdaRFT(Sampler):
    """Takes the problems nearest to a target rating, which rises while the rewards are high."""

    def __init__(self, inputs: SamplerInputs) -> None:
        super().__init__(inputs)
        self.target = inputs.settings.initial_difficulty
        if inputs.pass_rates is None:
            self._ratings = np.array([problem.rating or 0.0 for problem in inputs.problems])
        else:
            self._ratings = 100 * (1 - np.array(inputs.pass_rates))

    def batch(self, step: int, round: int = 0) -> list[int]:
        nearest = ranked(np.abs(self._ratings - self.target), self.inputs.seed, step)
        _, positions = self.inputs.schedule.positions(step)
        return [nearest[(round * len(positions) + i) % len(nearest)] for i in range(len(positions))]

    def observe(self, feedback: Feedback) -> dict[str, float]:
        settings, aimed_at = self.inputs.settings, self.target
        low, high = self.inputs.reward_range
        reward = (fmean(feedback.rewards.flat) - low) / (high - low)
        move = settings.step_size * math.tanh(settings.sensitivity * (reward - settings.target_reward))
        self.target = min(100.0, max(0.0, self.target + move))
        return {"target_difficulty": aimed_at}

    def state_dict(self) -> dict[str, Any]:
        return {"target": self.target}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target = state["target"]


CURRICULA.add(
    "adarft",
    CurriculumSpec(
        AdaRFT,
        order="adaptive",
        used_settings=("initial_difficulty", "target_reward", "step_size", "sensitivity"),
        needs_rewards=True,
        pass_rates="if_unrated",
    ),
)
