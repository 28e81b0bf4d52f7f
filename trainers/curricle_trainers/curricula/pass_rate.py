"""Pass-rate filtering, as in prime-rl: problems that were lately too hard or too easy are drawn less often.

    weight = low_weight    if the latest group's pass rate is at most `hard`, or above `easy`
    weight = 1             otherwise, and for a problem not yet seen

Problems are drawn with replacement, whatever their level. prime-rl's gate on uniform groups is `dynamic_sampling` here.
"""

from typing import Any

import numpy as np

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.options import Options
from curricle_datasets.core.section import Positive, Share
from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, Feedback, Sampler, SamplerInputs
from curricle_trainers.curricula.draws import choices


class PassRate(Sampler):
    """Favours the problems that the policy sometimes solves."""

    def __init__(
        self, inputs: SamplerInputs, hard: Share = 0.25, easy: Share = 0.75, low_weight: Positive = 0.2
    ) -> None:
        super().__init__(inputs)
        if hard >= easy:
            raise InputError(f"curriculum.options: hard ({hard:g}) must be below easy ({easy:g})")
        self._hard, self._easy, self._low_weight = hard, easy, low_weight
        self._set_aside = np.zeros(len(inputs.problems), dtype=bool)

    def batch(self, step: int, round: int = 0) -> list[int]:
        _, positions = self.inputs.schedule.positions(step)
        return choices(np.where(self._set_aside, self._low_weight, 1.0), len(positions), self.inputs.seed, step, round)

    def observe(self, feedback: Feedback) -> dict[str, float]:
        for index, rate in zip(feedback.indices, feedback.correct.mean(axis=1), strict=True):
            self._set_aside[index] = not self._hard < rate <= self._easy
        return {"set_aside_share": float(self._set_aside.mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"set_aside": self._set_aside.tobytes()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_aside = np.frombuffer(state["set_aside"], dtype=bool).copy()


CURRICULA.add(
    "pass_rate", CurriculumSpec(PassRate, order="pass_rate", options=Options.of(PassRate, 1), needs_rewards=True)
)
