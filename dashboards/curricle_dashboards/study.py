"""What dashboards are given: a description of each trial, and its results as Arrow tables."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import pyarrow as pa

from curricle_dashboards.errors import RequestError

Step = int | Literal["final", "all"]


@dataclass(frozen=True)
class MeasureInfo:
    """How to read and show one measure."""

    column: str
    """Its column in `Study.answers`."""
    title: str
    """The label of a figure's axis."""
    unit: Literal["rate", "tokens", "number"] = "number"
    """A grader's metric is a plain `number`, which may be negative, and absent for some answers."""
    best: Literal["max", "min"] | None = None
    """The end that a table sets in bold, if one is better."""
    k: int | None = None
    """For pass@k, which is no mean of its column, the k."""


@dataclass(frozen=True)
class TrialInfo:
    """What dashboards know of one trial, apart from its results."""

    id: str
    """Unique in the study. It is `planned_id`, numbered where folders made or evaluated that trial differently."""
    planned_id: str
    name: str
    labels: dict[str, Any]
    """Its value in each of the study's `columns`."""
    inert: frozenset[str]
    """The axes that have no effect on it."""
    settings: dict[str, Any]
    """All that determines its weights or how it answers in evaluation, by column name."""
    conditions: dict[str, tuple[str, Any]]
    """What else decides its results, as (subject, value). Only values with the same subject should be equal."""
    state: str
    error: str | None
    steps: int
    switch_step: int
    warm_started: bool
    """Whether its step 0 is a warm start's result, and not the model zero-shot."""
    train_levels: tuple[int, ...]
    """The levels trained on in any stage, a warm start too."""
    eval_steps: tuple[int, ...]
    level_set: str | None
    """The name of its evaluation by difficulty."""
    benchmarks: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    """The messages of the alarms that its training raises."""
    step: int = 0
    """The last step that it has trained."""
    steps_per_epoch: int = 1

    @property
    def eval_sets(self) -> tuple[str, ...]:
        """The names of all its evaluation sets."""
        return (self.level_set, *self.benchmarks) if self.level_set else self.benchmarks

    def at(self, step: Step) -> tuple[int, ...]:
        """Returns its own steps that `step` stands for. An untrained model is the same at every step."""
        if step == "all":
            return self.eval_steps
        return (self.steps if step == "final" or not self.steps else int(step),)


@dataclass(frozen=True)
class Marks:
    """What a GUI step should have done and did, in the pixels of the original image."""

    size: tuple[int, int]
    target: tuple[float, ...]
    """A point, a box, or nothing."""
    reach: tuple[float, float]
    """The half-axes of the ellipse around a point target, within which it is hit."""
    point: tuple[float, float] | None
    wanted: str
    given: str


@dataclass(frozen=True)
class Scene:
    """A completion of a problem with an image."""

    image: str
    row: dict[str, Any]
    """As in `Study.answers`."""
    marks: Marks | None


class Study(ABC):
    """Some trials and their results: the only way in which dashboards read data."""

    name: str
    trials: list[TrialInfo]
    columns: list[str]
    """The labels that say which trial a row is of."""
    axes: list[str]
    """The columns that tell trials apart, other than `seed` and `label`."""
    values: dict[str, list[Any]]
    """Each column's values in the whole sweep, whatever trials were selected."""
    averages: dict[str, list[str]]
    """Groups of benchmarks."""
    measures: dict[str, MeasureInfo]
    """The measures that every completion has."""

    @abstractmethod
    def metric_names(self) -> Iterator[str]:
        """Yields the names of the graders' own metrics, evaluation by evaluation, so with repeats."""

    @abstractmethod
    def sample_counts(self) -> Iterator[int]:
        """Yields the samples drawn for each problem, evaluation by evaluation."""

    @abstractmethod
    def levels(self, step: Step) -> pa.Table:
        """Returns `trial`, `step`, `epoch`, `eval_set`, `difficulty`, `split`, `n`, the measures and any metrics."""

    @abstractmethod
    def answers(
        self, trial: str, step: int, eval_set: str, columns: Sequence[str] | None = None, copies: bool = False
    ) -> pa.Table | None:
        """Returns a row for each completion, in order of problem (`index`), or None if there is no such evaluation.

        A problem that was asked several times is there once, unless `copies` is set.
        """

    @abstractmethod
    def problems(self, trial: str, step: int, eval_set: str) -> dict[int, str]:
        """Returns a name for the problems of each difficulty, equal wherever the same ones were asked."""

    @abstractmethod
    def actions(self, trial: str, step: int, eval_set: str) -> pa.Table | None:
        """Returns `index`, `group`, `ui_type` and each GUI metric for each completion, or None for another task.

        A metric is null on the steps that it omits.
        """

    @abstractmethod
    def scenes(self, trial: str, step: int, eval_set: str) -> list[Scene]:
        """Returns a scene for each problem whose image is kept."""

    @abstractmethod
    def image(self, trial: str, key: str) -> bytes | None:
        """Returns a scene's JPEG, or None if it is lost."""

    @abstractmethod
    def training(self, trial: str, steps: Container[int] | None = None) -> pa.Table:
        """Returns a trial's training metrics, at these steps or at all: `step` and a column for each."""

    @abstractmethod
    def log(self, trial: str) -> str | None:
        """Returns the end of the log of the process in which a trial failed, without credentials, or else None."""

    @abstractmethod
    def rollout_steps(self, trial: str) -> list[int]:
        """Returns the steps at which a trial kept rollouts."""

    @abstractmethod
    def rollouts(self, trial: str, step: Step) -> pa.Table:
        """Returns a row for each response that a trial kept from training, with its `step`, `group` and grade."""

    @abstractmethod
    def lengths(self, tokenizer: str | None = None) -> pa.Table:
        """Returns `dataset`, `difficulty`, the lengths of each evaluation `problem` and its `trace`, and `tokenizer`.

        Without a tokenizer's name, it uses one of the sweep's that is on this machine, or else counts words.
        """

    def headline_for(self, name: str) -> str:
        """Returns the name of a measure. Where nothing is graded, the study's first stands in for `accuracy`."""
        return next(iter(self.measures)) if name == "accuracy" and name not in self.measures else name

    def measure(self, name: str) -> MeasureInfo:
        """Returns a built-in measure, a pass@k or a grader's metric. Raises RequestError if no trial has it."""
        if name in self.measures:
            return self.measures[name]
        if name.lower().startswith("pass"):
            if match := re.fullmatch(r"pass@([1-9][0-9]{0,8})", name):
                return self._pass_at(int(match[1]))
            if "@" in name or name == "pass_at_k":
                raise RequestError(f"--measure {name}: expected pass@ and a whole number from 1, such as pass@4")
        if name in self.metric_names():
            return MeasureInfo(column=name, title=name)
        known = dict.fromkeys([*self.measures, *sorted(self.metric_names())])
        raise RequestError(f"--measure {name}: expected one of {', '.join(known)}, or a pass@k such as pass@4")

    def _pass_at(self, k: int) -> MeasureInfo:
        if "accuracy" not in self.measures:
            raise RequestError(f"--measure pass@{k}: these trials have no grader, so no answer is right or wrong")
        if not any(count >= k for count in self.sample_counts()):
            raise RequestError(
                f"--measure pass@{k}: it needs {k} samples of each problem, and these trials have at most "
                f"{max(self.sample_counts(), default=0)}. Choose a smaller k, or run again with more eval.samples"
            )
        return MeasureInfo("correct", f"pass@{k} (%)", "rate", "max", k)

    def set_averages(self, groups: dict[str, list[str]]) -> None:
        """Replaces the groups of benchmarks. Raises RequestError for a name that is taken or an unknown member."""
        known = list(dict.fromkeys(name for trial in self.trials for name in trial.benchmarks))
        for name, members in groups.items():
            if not name or name in (*known, *self.columns, "step", "seeds", "missing", "in_dist", "ood", "gap"):
                raise RequestError(f"--average: {name!r} cannot name a group, since it names something else")
            if not members or not set(members) <= set(known):
                raise RequestError(f"--average {name}: expected some of these benchmarks: {', '.join(known)}")
        self.averages = {name: list(dict.fromkeys(members)) for name, members in groups.items()}

    def check_axes(self, names: Sequence[str], option: str) -> None:
        """Raises RequestError if a name that was given to `option` is not one of `columns`."""
        for name in names:
            if name not in self.columns:
                raise RequestError(f"{option} {name}: there is no such axis. There are: {', '.join(self.columns)}")


def spell_levels(levels: Collection[int]) -> str:
    """Returns (1, 2, 3, 7) as `1-3,7`."""
    runs = [[level for _, level in run] for _, run in groupby(enumerate(sorted(levels)), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def format_value(value: Any) -> str:
    """Returns a label's value as text."""
    if value is None:
        return "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
