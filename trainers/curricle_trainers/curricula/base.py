"""What a curriculum is: a sampler of problems that may learn from rewards, and the traits that planning reads."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.options import Options
from curricle_datasets.core.registry import Registry
from curricle_datasets.files.stored import levels_of
from curricle_datasets.problem import Problem
from curricle_trainers.curricula.settings import CurriculumConfig

Choice = Sequence[int] | Mapping[int, float]
"""Some levels to draw from evenly, or a weight for each level."""
LevelRule = Callable[..., Choice]
"""Takes the d training levels, sorted, a phase from 1 to d, and any options. Returns the phase's levels."""


class Timeline(Protocol):
    """What a sampler may know of its trial's schedule. Steps count from 0."""

    @property
    def epoch_size(self) -> int:
        """The prompts in an epoch."""

    @property
    def ends(self) -> tuple[int, ...]:
        """The number of steps as first planned, and after each extension."""

    def phase(self, step: int) -> int:
        """Returns the step's phase, from 1 to the number of levels."""

    def weights(self, step: int) -> Mapping[int, float] | None:
        """Returns the probability that the curriculum's rule gives each level at the step, unless all are equal."""

    def positions(self, step: int) -> tuple[int, range]:
        """Returns the step's epoch, and which of that epoch's prompts it takes. Their number is its batch size."""

    def levels(self, step: int) -> tuple[int, ...]:
        """Returns the levels that the curriculum's rule allows at the step."""


@dataclass(frozen=True)
class SamplerInputs:
    """All that a sampler is made from."""

    problems: Sequence[Problem]
    """The training problems. A batch is a list of indices into these."""
    schedule: Timeline
    settings: CurriculumConfig
    seed: int
    whole_passes: bool = False
    """`train.epochs` is set, so an epoch is one pass over all the rows."""
    pass_rates: Sequence[float] | None = None
    """The starting model's on each problem, if the curriculum asks for them."""
    reward_range: tuple[float, float] = (0.0, 1.0)
    """The grader's lowest and highest reward."""

    @cached_property
    def rows(self) -> dict[int, list[int]]:
        """The indices of each level's problems, in order of level."""
        rows = defaultdict(list)
        for index, level in enumerate(levels_of(self.problems)):
            rows[level].append(index)
        return dict(sorted(rows.items()))


@dataclass(frozen=True)
class Feedback:
    """How a step's responses fared. P is prompts, and G the responses to each."""

    step: int
    indices: Sequence[int]
    """[P]: the place of each prompt's problem among the training problems."""
    problems: Sequence[Problem]
    """[P]: those problems. A problem's level is its `difficulty`."""
    rewards: NDArray[np.float64]
    """[P, G]: the grader's rewards, before any penalty."""
    correct: NDArray[np.bool_]
    """[P, G]: the grader's verdicts."""


class Sampler(ABC):
    """Picks each step's problems. Its constructor's further parameters are its `curriculum.options`.

    Resuming is exact only if what it picks follows from its inputs, the step and its `state_dict` alone.
    """

    def __init__(self, inputs: SamplerInputs) -> None:
        self.inputs = inputs

    @abstractmethod
    def batch(self, step: int, round: int = 0) -> list[int]:
        """Returns the indices of the step's problems. Dynamic sampling asks for further rounds, of other problems."""

    def observe(self, feedback: Feedback) -> dict[str, float]:
        """Learns from a finished step of RL, and returns any metrics to log with it."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of its state, for the checkpoint. Each value is a little JSON, or any amount of bytes."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes back what `state_dict` returned, among the checkpoint's other scalars."""
        return


@dataclass(frozen=True)
class CurriculumSpec:
    """What `curriculum.name` picks."""

    sampler: Callable[..., Sampler]
    """Takes `SamplerInputs`, and the options unless there is a `rule` to take them."""
    rule: LevelRule | None = None
    """The levels that each phase allows. None allows every level throughout."""
    order: str | None = None
    """The name of its sampler in the names of states, so it must be unique and never change.

    It is None only with `LevelSampler`, whose curricula share their steps for as long as they allow the same levels.
    """
    used_settings: tuple[str, ...] = ()
    """Those of SAMPLER_SETTINGS that have an effect. The others stay out of a trial's id."""
    needs_rewards: bool = False
    """Its sampler learns from `observe`, so it needs an RL algorithm."""
    pass_rates: Literal["never", "if_unrated", "always"] = "never"
    """When the starting model's pass rates are measured for it. `if_unrated` is when the data has no ratings."""
    options: Options = field(default_factory=Options)
    """What it takes in `curriculum.options`."""
    follows_length: bool = False
    """Its sampler reads the number of steps, so runs of different lengths share none."""
    follows_phase: bool = False
    """Its sampler reads the phase."""
    min_group_size: int = 1
    """The fewest responses to a prompt from which its sampler can learn."""


SAMPLER_SETTINGS = ("initial_difficulty", "target_reward", "step_size", "sensitivity")

CURRICULA: Registry[CurriculumSpec] = Registry("curriculum")
