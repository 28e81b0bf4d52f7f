"""The curricula of "On the Limits of Curriculum Learning for Post-Training Large Language Models".

With the d training levels sorted, epoch i (from 0) is in phase p = min(1 + i // epochs_per_phase, d):

    standard          every level
    single_diff_inc   level p
    single_diff_dec   level d + 1 - p
    up_to_diff        levels 1 to p
    down_to_diff      levels d + 1 - p to d
"""

from collections.abc import Mapping

from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec
from curricle_trainers.curricula.draws import nth
from curricle_trainers.curricula.weighted import WeightedSampler


class LevelSampler(WeightedSampler):
    """Draws evenly from the levels that the step's phase allows, or by weight if a plugin's rule gives unequal ones."""

    def weights(self, step: int) -> Mapping[int, float]:
        return self.inputs.schedule.weights(step) or {}

    def batch(self, step: int, round: int = 0) -> list[int]:
        if self.weights(step):
            return super().batch(step, round)
        rows, schedule = self.inputs.rows, self.inputs.schedule
        seed = (self.inputs.seed, round) if round else self.inputs.seed
        levels = schedule.levels(step)
        epoch, positions = schedule.positions(step)
        if self.inputs.whole_passes:
            allowed = [index for level in levels for index in rows[level]]
            return [nth(allowed, i, seed, epoch, levels) for i in positions]
        # Each turn takes one problem from every level, so any stretch of an epoch is even.
        drawn = [(nth(levels, i, seed, epoch, "levels"), i // len(levels)) for i in positions]
        return [nth(rows[level], turn, seed, epoch, level) for level, turn in drawn]


CURRICULA.add("standard", CurriculumSpec(LevelSampler))
CURRICULA.add("single_diff_inc", CurriculumSpec(LevelSampler, lambda levels, phase: [levels[phase - 1]]))
CURRICULA.add("single_diff_dec", CurriculumSpec(LevelSampler, lambda levels, phase: [levels[-phase]]))
CURRICULA.add("up_to_diff", CurriculumSpec(LevelSampler, lambda levels, phase: levels[:phase]))
CURRICULA.add("down_to_diff", CurriculumSpec(LevelSampler, lambda levels, phase: levels[-phase:]))
