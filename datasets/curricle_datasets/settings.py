"""Settings of a data set and of a benchmark."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.registry import Versions
from curricle_datasets.core.section import Count, Levels, NonNegative, Positive, Section, Share, Text, Whole
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.graders.base import GRADERS

MIXTURE = "mixture"
"""The task that mixes `dataset.sources`."""

SetSize = Annotated[Count, Field(le=1_000_000)]
"""A number of problems."""
GraderName = Annotated[str, AfterValidator(GRADERS.canonical)]
Timeout = Annotated[Positive, Field(le=86_400)]
"""A time limit in seconds."""
DataPath = str | tuple[str, ...]
"""A file, a folder, a glob or a hub id, or several of those."""


def _one_or_several(path: Any) -> Any:
    if isinstance(path, dict) or path in ([], ()):
        raise ValueError("expected a file, a folder, a glob, owner/name:config:split@revision, or a list of those")
    return path[0] if isinstance(path, list | tuple) and len(path) == 1 else path


PathSetting = Annotated[Text | tuple[Text, ...], BeforeValidator(_one_or_several)]


def path_entries(path: str | Sequence[str] | None) -> list[str]:
    """Returns the entries of a `path`, which may be unset, one entry or a list."""
    return [path] if isinstance(path, str) else list(path or ())


def spell_path(path: str | Sequence[str] | None) -> str:
    """Returns a `path` as messages and tables show it, or "" if it is unset."""
    return ", ".join(path_entries(path))


def _unset() -> Any:
    """Returns a field that is left out of records while it is None, so that those of earlier releases stay equal."""
    return Field(default=None, exclude_if=lambda value: value is None)


def _set_name(name: str) -> str:
    """Returns a published benchmark's name as it is registered, or a user's own name as it is."""
    with suppress(InputError):
        return BENCHMARKS.canonical(name)
    return _own_name(name)


def _own_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", name):
        raise ValueError(
            f"a name has at most 60 letters, digits, _ and -, and begins with a letter, unlike {name!r:.80}"
        )
    return name


class LengthFilter(Section):
    """A filter that drops long problems, and the same ones for every model of a sweep."""

    tokenizer: Text | None = None
    """The model whose tokenizer counts the tokens. Setting it turns the filter on."""
    max_prompt_tokens: Count = 800
    """The most tokens in the task's plain prompt, without a chat template."""
    max_total_tokens: Count = 1200
    """The most tokens in that prompt and the SFT target together."""
    eval: bool = False
    """Whether to filter the evaluation set too, which drops its hardest problems."""


class ProblemSource(Section):
    """Settings that name some problems. They carry their folder's behaviour versions to wherever those are loaded."""

    _versions: Versions | None = PrivateAttr(default=None)
    _shown: tuple[str, ...] = PrivateAttr(default=())

    @property
    def versions(self) -> Versions | None:
        """The versions of the task and the grader to use. None means today's."""
        return self._versions

    def under(self, versions: Versions | None) -> Self:
        """Returns a copy that keeps to these versions."""
        copy = self.model_copy()
        copy._versions = versions
        return copy

    @property
    def shown(self) -> tuple[str, ...]:
        """The names in `prompt.template`. A file's columns of these names are kept in `Problem.shown`."""
        return self._shown

    def showing(self, names: tuple[str, ...]) -> Self:
        """Returns a copy whose problems show these columns."""
        copy = self.model_copy()
        copy._shown = names
        return copy


class TaskSettings(ProblemSource):
    """The settings that `dataset` and each source of a mixture have in common."""

    name: Annotated[str, AfterValidator(TASKS.canonical)] = "linear_depth"
    """The task, or `file` for the user's own data."""
    train_levels: Levels | None = None
    """The difficulty levels to train on. Unset, the task's own."""
    eval_levels: Levels | None = None
    """The difficulty levels to evaluate. Unset, the task's own."""
    train_size: SetSize | None = None
    """Training problems at each level, and also the length of an epoch. Unset, the task's own."""
    eval_size: SetSize | None = None
    """Evaluation problems at each level. Unset, the task's own."""
    grader: GraderName | None = None
    """The grader, which sets the prompt, the SFT target and the reward. Unset, the task's own."""
    grader_options: dict[str, Any] = Field(default_factory=dict)
    """Options of the grader and of `rewards`. Each reward gets those that it names."""
    rewards: dict[str, float] = Field(default_factory=dict)
    """Further rewards by name, with their weights in the sum. The grader's own is 1 unless it is named here."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function that generates the task's problems."""
    path: PathSetting | None = None
    """The data of the task `file`, or a local copy of a published training set.

    It is a file, a folder, a glob, a data set on the hub as `owner/name:config:split@revision`, or a list of those.
    """
    eval_path: PathSetting | None = None
    """Evaluation problems, named as in `path` and used in place of rows held out of it."""
    columns: Columns = Columns()
    """Which column of the file holds what."""
    holdout: Annotated[Share, Field(lt=1)] = 0.2
    """The fraction of each level of a file that is kept out of training, for evaluation."""


class SourceSettings(TaskSettings):
    """One entry of `dataset.sources`: a data set within a mixture."""

    name: Annotated[str, AfterValidator(_own_name)]
    """Its name in `dataset.weights` and in tables."""
    task: Annotated[str, AfterValidator(TASKS.canonical)] | None = None
    """Its task. Unset, `file` if it has a path, and else the task so named."""

    @model_validator(mode="after")
    def _names_task(self) -> Self:
        if not (self.task or self.path or self.name in TASKS.versions) or (self.task or self.name) == MIXTURE:
            raise ValueError(f"the source {self.name} needs a `path`, or a `task` other than {MIXTURE}")
        return self


class DatasetSettings(TaskSettings):
    """The `dataset` section: which problems a trial trains on, and which of the same task evaluate it."""

    seed: Whole = 0
    """The seed of the problems and of evaluation's sampling, so that all trials answer the same questions."""
    grader_timeout: Timeout = 10.0
    """The seconds that a reward has for each answer, on benchmarks too. It is not in the trial's id."""
    max_prompt_tokens: Count | None = None
    """The longest training prompt to keep, in the trial's own tokens and chat template. Unset, all are kept."""
    filter: LengthFilter = LengthFilter()
    """A length filter that drops the same problems for every model."""
    sources: tuple[SourceSettings, ...] = ()
    """The data sets of the task `mixture`."""
    weights: dict[str, NonNegative] = Field(default_factory=dict)
    """Each source's weight in training, by name. Unset, 1. A source with 0 is only evaluated."""

    def parts(self) -> dict[str, "DatasetSettings"]:
        """Returns each source of a mixture as a data set of its own, by name."""
        shared = self.model_dump(include={"seed", "grader_timeout", "max_prompt_tokens", "filter"})
        found = {}
        for source in self.sources:
            own = source.model_dump(exclude={"task"})
            own["name"] = source.task or ("file" if source.path else source.name)
            own["eval_size"] = source.eval_size or self.eval_size
            found[source.name] = DatasetSettings(**own, **shared).under(self.versions).showing(self.shown)
        return found

    @model_validator(mode="after")
    def _only_mixture_has_sources(self) -> Self:
        if (self.sources or self.weights) and self.name != MIXTURE:
            raise ValueError(f"dataset.sources and dataset.weights need dataset.name to be {MIXTURE}")
        return self


class BenchmarkSettings(ProblemSource):
    """One entry of `eval.benchmarks`: a published test set, a task or a file, and how to sample answers to it."""

    name: Annotated[str, AfterValidator(_set_name)]
    """A published benchmark such as `math500`, a task, or any name for the problems of `task` or `path`."""
    path: PathSetting | None = None
    """Problems, named as in `dataset.path`. Under a published benchmark's name, a local copy of that benchmark."""
    size: SetSize | None = None
    """How many problems to evaluate, from the first; of a task, at each level. Unset, all."""
    task: Annotated[str, AfterValidator(TASKS.canonical)] | None = _unset()
    """The generated task whose evaluation split is asked. Unset, the file at `path`, or else the task so named.

    `mixture` means the data set's source of this name.
    """
    levels: Levels | None = _unset()
    """The levels to evaluate. Unset, the task's own, or all of the file's."""
    options: dict[str, Any] | None = _unset()
    """As `dataset.options`."""
    columns: Columns | None = _unset()
    """As `dataset.columns`."""
    grader: GraderName | None = _unset()
    """As `dataset.grader`, which it does not inherit."""
    grader_options: dict[str, Any] | None = _unset()
    """As `dataset.grader_options`, which it does not inherit."""
    rewards: dict[str, float] | None = _unset()
    """As `dataset.rewards`, which it does not inherit."""
    grader_timeout: Timeout | None = _unset()
    """Unset, `dataset.grader_timeout`."""
    samples: Count | None = None
    """Responses sampled for each problem. Unset, that of `eval`."""
    max_tokens: Count | None = None
    """The most tokens in a response. Unset, that of `eval`."""
    temperature: NonNegative | None = None
    """The sampling temperature, where 0 is greedy. Unset, that of `eval`."""
    top_p: Annotated[Share, Field(gt=0)] | None = None
    """The probability mass of the likeliest tokens that are sampled from. Unset, that of `eval`."""

    @property
    def is_published(self) -> bool:
        """Whether it is one of BENCHMARKS, and not a task or file under a name of the user's."""
        return self.name in BENCHMARKS.versions

    @model_validator(mode="after")
    def _names_problems(self) -> Self:
        if self.is_published:
            for key in self.non_default("task", "levels", "options", "columns", "grader"):
                raise ValueError(f"{self.name} is a published benchmark, so it takes no {key}. Choose another name")
        elif not (self.task or self.path or self.name in TASKS.versions):
            try:
                BENCHMARKS.canonical(self.name)
            except InputError as error:
                raise ValueError(f"{error}. For problems of your own, add `path` or `task`") from None
        return self
