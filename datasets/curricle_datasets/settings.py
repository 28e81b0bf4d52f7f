"""Settings of a data set and of a benchmark."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr

from curricle_datasets.core.registry import Versions
from curricle_datasets.core.section import Count, Levels, NonNegative, Section, Share, Text, Whole
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.graders.base import GRADERS

SetSize = Annotated[Count, Field(le=1_000_000)]
"""A number of problems."""
GraderName = Annotated[str, AfterValidator(GRADERS.canonical)]


class Columns(Section):
    """The names of the columns in a user's file. For one that is unset, the usual names are looked for."""

    problem: Text | None = None
    """The column with the problem's text."""
    answer: Text | None = None
    """The column with the gold answer."""
    trace: Text | None = None
    """The column with the worked solution that SFT teaches."""
    difficulty: Text | None = None
    """The column with the level, a whole number. Curricula and tables group problems by it."""
    rating: Text | None = None
    """The column with a difficulty score from 0 to 100, which AdaRFT reads."""
    image: Text | None = None
    """The column with the image or its path. `none` ignores the file's images."""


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

    @property
    def versions(self) -> Versions | None:
        """The versions of the task and the grader to use. None means today's."""
        return self._versions

    def under(self, versions: Versions | None) -> Self:
        """Returns a copy that keeps to these versions."""
        copy = self.model_copy()
        copy._versions = versions
        return copy


class DatasetSettings(ProblemSource):
    """The `dataset` section: which problems a trial trains on, and which of the same task evaluate it."""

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
    seed: Whole = 0
    """The seed of the problems and of evaluation's sampling, so that all trials answer the same questions."""
    grader: GraderName | None = None
    """The grader, which sets the prompt, the SFT target and the reward. Unset, the task's own."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function that generates the task's problems."""
    path: Text | None = None
    """The data file of the task `file`, or a local copy of a published training set."""
    eval_path: Text | None = None
    """A file of evaluation problems, used in place of rows held out of `path`."""
    columns: Columns = Columns()
    """Which column of the file holds what."""
    holdout: Annotated[Share, Field(lt=1)] = 0.2
    """The fraction of each level of a file that is kept out of training, for evaluation."""
    max_prompt_tokens: Count | None = None
    """The longest training prompt to keep, in the trial's own tokens and chat template. Unset, all are kept."""
    filter: LengthFilter = LengthFilter()
    """A length filter that drops the same problems for every model."""


class BenchmarkSettings(ProblemSource):
    """One entry of `eval.benchmarks`: a published test set, and how to sample answers to it."""

    name: Annotated[str, AfterValidator(BENCHMARKS.canonical)]
    """The benchmark, such as `math500`."""
    path: Text | None = None
    """A local copy to read in place of the hub's."""
    size: SetSize | None = None
    """How many problems to evaluate, from the first. Unset, all."""
    samples: Count | None = None
    """Responses sampled for each problem. Unset, that of `eval`."""
    max_tokens: Count | None = None
    """The most tokens in a response. Unset, that of `eval`."""
    temperature: NonNegative | None = None
    """The sampling temperature, where 0 is greedy. Unset, that of `eval`."""
    top_p: Annotated[Share, Field(gt=0)] | None = None
    """The probability mass of the likeliest tokens that are sampled from. Unset, that of `eval`."""
