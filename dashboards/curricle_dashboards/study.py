"""What dashboards are given: a description of each trial, and its results as Arrow tables."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import pyarrow as pa

from curricle_dashboards.errors import RequestError

Step = int | Literal["final", "all"]


@dataclass(frozen=True)
class Trial:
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
    train_levels: tuple[int, ...]
    """Those of every stage, a warm start too."""
    eval_steps: tuple[int, ...]
    level_set: str | None
    """The name of its evaluation by difficulty."""
    benchmarks: tuple[str, ...]

    @property
    def eval_sets(self) -> tuple[str, ...]:
        return (self.level_set, *self.benchmarks) if self.level_set else self.benchmarks

    def at(self, step: Step) -> tuple[int, ...]:
        """Its own steps that `step` stands for. An untrained model is the same at every step."""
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
    name: str
    trials: list[Trial]
    columns: list[str]
    """The labels that say which trial a row is of."""
    axes: list[str]
    """The columns that tell trials apart, other than `seed` and `label`."""
    values: dict[str, list[Any]]
    """Each column's values in the whole sweep, whatever trials were selected."""
    averages: dict[str, list[str]]
    """Groups of benchmarks."""

    @abstractmethod
    def levels(self, step: Step) -> pa.Table:
        """`trial`, `step`, `epoch`, `eval_set`, `difficulty`, `split`, `n` and the measures."""

    @abstractmethod
    def answers(
        self, trial: str, step: int, eval_set: str, columns: Sequence[str] | None = None, copies: bool = False
    ) -> pa.Table | None:
        """A row for each completion, in order of problem (`index`), or None if there is no such evaluation.

        A problem that was asked several times is there once, unless `copies` is set.
        """

    @abstractmethod
    def problems(self, trial: str, step: int, eval_set: str) -> dict[int, str]:
        """A name for the problems of each difficulty, equal wherever the same ones were asked."""

    @abstractmethod
    def actions(self, trial: str, step: int, eval_set: str) -> pa.Table | None:
        """For each completion of a GUI set: `index`, `group`, `ui_type`, and each metric, null where it is omitted."""

    @abstractmethod
    def scenes(self, trial: str, step: int, eval_set: str) -> list[Scene]:
        """One for each problem whose image is kept."""

    @abstractmethod
    def image(self, trial: str, key: str) -> bytes | None:
        """A scene's JPEG."""

    @abstractmethod
    def training(self, trial: str) -> pa.Table:
        """`step` and a column for each metric."""

    @abstractmethod
    def lengths(self) -> pa.Table:
        """`dataset`, `difficulty`, and the words in a `problem` and its `trace`."""

    def set_averages(self, groups: dict[str, list[str]]) -> None:
        known = list(dict.fromkeys(name for trial in self.trials for name in trial.benchmarks))
        for name, members in groups.items():
            if not name or name in (*known, *self.columns, "step", "seeds", "missing", "in_dist", "ood", "gap"):
                raise RequestError(f"--average: {name!r} cannot name a group, since it names something else")
            if not members or not set(members) <= set(known):
                raise RequestError(f"--average {name}: expected some of these benchmarks: {', '.join(known)}")
        self.averages = {name: list(dict.fromkeys(members)) for name, members in groups.items()}

    def check_axes(self, names: Sequence[str], option: str) -> None:
        for name in names:
            if name not in self.columns:
                raise RequestError(f"{option} {name}: there is no such axis. There are: {', '.join(self.columns)}")


def spell_levels(levels: Collection[int]) -> str:
    """Returns (1, 2, 3, 7) as `1-3,7`."""
    runs = [[level for _, level in run] for _, run in groupby(enumerate(sorted(levels)), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def format_value(value: Any) -> str:
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
