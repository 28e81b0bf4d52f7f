"""What each step of a trial does, as a pure function of its number. Steps count from 0."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from curricle_datasets.core.errors import InputError
from curricle_trainers.algorithms.capo import negative_weight
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.curricula.weighted import probabilities
from curricle_trainers.settings import OptimizerConfig, TrialConfig
from curricle_trainers.trial.normalize import trains

MAX_STEPS = 1_000_000


@dataclass(frozen=True)
class Schedule:
    """The levels, learning rate and CAPO phase of each of a trial's steps."""

    ends: tuple[int, ...]
    """The number of steps as first planned, and after each extension."""
    extension_lrs: tuple[float, ...]
    """The learning rate of each extension."""
    epoch_size: int
    """Prompts in an epoch. Its last batch may be short."""
    phase_starts: tuple[int, ...]
    """The first step of each phase of the curriculum."""
    phase_levels: tuple[dict[int, float], ...]
    """The levels that each phase allows, with their probabilities."""
    switch_step: int
    """The first step of CAPO's second phase."""
    ramp_steps: int
    """The steps after the switch over which negative advantages come in."""
    train: OptimizerConfig

    @classmethod
    def of(cls, config: TrialConfig, sizes: dict[int, int]) -> Self:
        """Returns the schedule of normalized settings. `sizes` holds the rows at each training level."""
        train, capo, levels = config.train, config.capo, tuple(sizes)
        rows, phases = sum(sizes.values()), len(levels) + config.curriculum.repeats
        epoch_size = rows if train.epochs else config.dataset.train_size or math.ceil(rows / len(levels))
        epochs = train.epochs or phases * config.curriculum.epochs_per_phase
        steps = train.max_steps or epochs * math.ceil(epoch_size / train.batch_size)
        if not trains(config):
            steps = 0
        ends = (steps, *(extension.steps for extension in config.extend))
        if any(later <= earlier for earlier, later in pairwise(ends)):
            raise InputError(f"extend: steps is the new total, so each must be above the one before, not {ends}")
        if ends[-1] > MAX_STEPS:
            raise InputError(f"train: {ends[-1]:,} steps is over the limit of {MAX_STEPS:,} a trial")
        if train.warmup_ratio:
            train = train.model_copy(update={"warmup_steps": math.floor(round(train.warmup_ratio * steps, 9))})
        return cls(
            ends=ends,
            extension_lrs=tuple(extension.lr for extension in config.extend),
            epoch_size=epoch_size,
            phase_starts=tuple(math.ceil(phase * steps / phases) for phase in range(len(levels))),
            phase_levels=tuple(_chosen(config, levels, phase + 1) for phase in range(len(levels))),
            switch_step=round(capo.switch * steps) if capo.switch_step is None else capo.switch_step,
            ramp_steps=round(capo.ramp * steps),
            train=train,
        )

    @property
    def steps(self) -> int:
        return self.ends[-1]

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.epoch_size / self.train.batch_size)

    def positions(self, step: int) -> tuple[int, range]:
        """Returns the step's epoch, and which of that epoch's prompts it takes."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        size = self.train.batch_size
        return epoch, range(batch * size, min((batch + 1) * size, self.epoch_size))

    def levels(self, step: int) -> tuple[int, ...]:
        """Returns the levels that a step may draw from."""
        return tuple(self.phase_levels[self.phase(step) - 1])

    def weights(self, step: int) -> Mapping[int, float] | None:
        """Returns the probability of each of those levels, or None if they are drawn evenly."""
        weights = self.phase_levels[self.phase(step) - 1]
        return weights if len(set(weights.values())) > 1 else None

    def phase(self, step: int) -> int:
        """Returns a step's phase of the curriculum, from 1 to the number of levels."""
        return bisect_right(self.phase_starts, step)

    def lr_factor(self, step: int) -> float:
        """Returns a step's learning rate as a multiple of `train.lr`."""
        warmup, floor = self.train.warmup_steps, self.train.min_lr_ratio
        if lr := self._extension_lr(step):
            return lr / self.train.lr
        if step < warmup:
            return (step + 1) / warmup
        if self.train.schedule == "constant":
            return 1.0
        done = (step - warmup) / (self.ends[0] - warmup)
        left = 1 - done if self.train.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return floor + (1 - floor) * left

    def negative_weight(self, step: int) -> float:
        """Returns how much a negative advantage counts at a step, from 0 to 1."""
        return negative_weight(step, self.switch_step, self.ramp_steps)

    def segments(self) -> list[tuple[int, dict[str, object]]]:
        """Returns the longest runs of steps that follow one rule, as (end, rule).

        A rule holds all that the methods above depend on within its run, and nothing else, so two
        trials that agree up to a step have the same rules up to there.
        """
        cuts = {0, *self.ends, *self.phase_starts, self.train.warmup_steps}
        cuts |= {self.switch_step, self.switch_step + self.ramp_steps}
        runs: list[tuple[int, dict[str, object]]] = []
        for start, end in pairwise(sorted(cut for cut in cuts if cut <= self.steps)):
            rule = self._rule(start)
            if runs and runs[-1][1] == rule:
                runs.pop()
            runs.append((end, rule))
        return runs

    def _extension_lr(self, step: int) -> float | None:
        extensions = bisect_right(self.ends, step)
        return self.extension_lrs[extensions - 1] if extensions else None

    def _rule(self, step: int) -> dict[str, object]:
        train = self.train
        rule: dict[str, object] = {"levels": self.levels(step)}
        if weights := self.weights(step):
            rule["weights"] = list(weights.values())
        if lr := self._extension_lr(step):
            rule |= {} if lr == train.lr else {"lr": lr}
        elif step < train.warmup_steps:
            rule["warmup"] = train.warmup_steps
        elif train.schedule != "constant":
            rule["decay"] = (train.schedule, train.warmup_steps, self.ends[0], train.min_lr_ratio)
        if step < self.switch_step:
            rule["capo"] = "positive"
        elif step < self.switch_step + self.ramp_steps:
            rule["capo"] = (self.switch_step, self.ramp_steps)
        return rule


def _chosen(config: TrialConfig, levels: tuple[int, ...], phase: int) -> dict[int, float]:
    """Returns the probability of each level that the curriculum's rule allows in a phase."""
    curriculum, who = CURRICULA[config.curriculum.name], f"curriculum {config.curriculum.name} in phase {phase}"
    if not curriculum.rule:
        return probabilities(levels, levels, who)
    options = curriculum.options.checked(config.curriculum.options)
    try:
        choice = curriculum.rule(levels, phase, **options)
        choice = choice if isinstance(choice, Mapping) else list(choice)
    except Exception as error:
        raise InputError(f"curriculum {config.curriculum.name} failed in phase {phase}: {error!r}") from error
    return probabilities(choice, levels, who)
