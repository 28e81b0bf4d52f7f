"""The `curriculum` section of a trial's settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from curricle_datasets.core.section import Count, NonNegative, Positive, Section, Share, Whole
from curricle_trainers.curricula.base import CURRICULA


class CurriculumConfig(Section):
    name: Annotated[str, AfterValidator(CURRICULA.canonical)] = "standard"
    epochs_per_phase: Count = 1
    repeats: Whole = 1
    probe_samples: Count = 16
    initial_difficulty: Annotated[NonNegative, Field(le=100)] = 0.0
    target_reward: Share = 0.5
    step_size: Positive = 50.0
    sensitivity: Positive = 2.0
