"""Settings of a data set and of a benchmark."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr

from curricle_datasets.core.registry import Versions
from curricle_datasets.core.section import Count, Levels, NonNegative, Section, Share, Text, Whole
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.graders.base import GRADERS

SetSize = Annotated[Count, Field(le=1_000_000)]
GraderName = Annotated[str, AfterValidator(GRADERS.canonical)]


class Columns(Section):
    """Which column of a file holds what. Unset, the usual names are looked for."""

    problem: Text | None = None
    answer: Text | None = None
    trace: Text | None = None
    difficulty: Text | None = None
    rating: Text | None = None
    image: Text | None = None


class LengthFilter(Section):
    tokenizer: Text | None = None
    max_prompt_tokens: Count = 800
    max_total_tokens: Count = 1200
    eval: bool = False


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
    """Unset levels and sizes are the task's own. Sizes are per level."""

    name: Annotated[str, AfterValidator(TASKS.canonical)] = "linear_depth"
    train_levels: Levels | None = None
    eval_levels: Levels | None = None
    train_size: SetSize | None = None
    eval_size: SetSize | None = None
    seed: Whole = 0
    grader: GraderName | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    path: Text | None = None
    eval_path: Text | None = None
    columns: Columns = Columns()
    holdout: Annotated[Share, Field(lt=1)] = 0.2
    max_prompt_tokens: Count | None = None
    filter: LengthFilter = LengthFilter()


class BenchmarkSettings(ProblemSource):
    """Unset sampling settings are those of `eval`."""

    name: Annotated[str, AfterValidator(BENCHMARKS.canonical)]
    path: Text | None = None
    size: SetSize | None = None
    samples: Count | None = None
    max_tokens: Count | None = None
    temperature: NonNegative | None = None
    top_p: Annotated[Share, Field(gt=0)] | None = None
