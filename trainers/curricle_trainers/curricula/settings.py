"""The `curriculum` section of a trial's settings."""

from typing import Annotated

from pydantic import Field, JsonValue

from curricle_datasets.core.registry import name_of
from curricle_datasets.core.section import Count, NonNegative, Positive, Section, Share, Whole


class CurriculumConfig(Section):
    """The order in which problems of different difficulty are trained on."""

    name: Annotated[str, name_of("curriculum")] = "standard"
    """The curriculum. `standard` mixes all levels throughout."""
    epochs_per_phase: Count = 1
    """Epochs spent in each phase before the curriculum moves on (m in the curriculum paper)."""
    repeats: Whole = 1
    """How many more times the last phase runs (r in the curriculum paper)."""
    probe_samples: Count = 16
    """Responses sampled for each problem to measure the starting model's pass rate, for `static` and `adarft`."""
    initial_difficulty: Annotated[NonNegative, Field(le=100)] = 0.0
    """The rating, from 0 to 100, at which AdaRFT first aims (its T0)."""
    target_reward: Share = 0.5
    """The mean reward, scaled to 0-1, that AdaRFT tries to hold (its beta)."""
    step_size: Positive = 50.0
    """The most by which AdaRFT's target rating moves in a step (its eta)."""
    sensitivity: Positive = 2.0
    """How sharply AdaRFT reacts to a reward that is off target (its alpha)."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The curriculum's own options, such as `sigma` for `gaussian`."""
