"""A piece of work for a group of ranks."""

from dataclasses import dataclass
from pathlib import Path

from curricle_trainers.runtime import Runtime
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.spec import TrialSpec


@dataclass(frozen=True)
class Job:
    """The work of reaching step `end` of a trial from its newest checkpoint, with evaluations on the way."""

    spec: TrialSpec
    end: int
    evaluations: dict[int, tuple[EvalSpec, ...]]
    """The evaluations to make, by step."""
    folder: Path
    """The sweep folder."""
    runtime: Runtime
    plugins: tuple[str, ...] = ()
    keeps_optimizers: bool = False
    """Whether another trial needs the optimisers at step `end`, whatever this one's `checkpoint.final` says."""
