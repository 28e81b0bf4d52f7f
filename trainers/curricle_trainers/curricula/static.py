"""The static curriculum of CAPO's Table 3 (arXiv 2512.02580): every problem in turn, easiest first.

difficulty = 100 (1 - the starting model's pass rate)
"""

import numpy as np

from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, Sampler
from curricle_trainers.curricula.draws import ranked


class EasiestFirst(Sampler):
    """Goes through the problems in order of difficulty, and then starts again."""

    def batch(self, step: int, round: int = 0) -> list[int]:
        inputs = self.inputs
        order = ranked(100 * (1 - np.array(inputs.pass_rates)), inputs.seed)
        epoch, positions = inputs.schedule.positions(step)
        before = 0 if inputs.whole_passes else epoch * inputs.schedule.epoch_size
        before += round * len(positions)
        return [order[(before + i) % len(order)] for i in positions]


CURRICULA.add("static", CurriculumSpec(EasiestFirst, order="easiest_first", pass_rates="always"))
