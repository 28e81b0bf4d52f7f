"""A piece of work for a group of ranks."""

from dataclasses import dataclass
from pathlib import Path

from curricle_trainers.runtime import Runtime
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.spec import TrialSpec


@dataclass(frozen=True)
class Job:
    """Reach step `end` of a recipe from the best checkpoint, evaluating on the way."""

    spec: TrialSpec
    end: int
    evaluations: dict[int, tuple[EvalSpec, ...]]
    folder: Path
    runtime: Runtime
    plugins: tuple[str, ...] = ()
