"""A grader: how to ask for an answer, what a model answer looks like, and what a completion earns."""

from collections.abc import Callable
from dataclasses import dataclass

from curricle_datasets.core.registry import Registry
from curricle_datasets.picture import Size
from curricle_datasets.problem import Grade, Problem


@dataclass(frozen=True)
class Grader:
    grade: Callable[[str, str, bool], Grade]
    """(completion, gold answer, truncated) -> verdict. The completion is what follows `prefill`."""
    reward_range: tuple[float, float]
    template: str
    """The user's turn. `{problem}` is replaced by the problem, and other braces are left alone."""
    target: Callable[[Problem], str]
    """The completion that SFT teaches."""
    prefill: str = ""
    """Opens the model's turn, as part of the prompt."""
    one_shot_template: str | None = None
    """Stands for `template` outside SFT."""
    example: Problem = Problem("problem", "answer", "trace")  # noqa: RUF009 (it is frozen)
    """Any problem that `target` accepts. Its target stands for the form of all targets in the ids of SFT trials."""
    versioned_target: bool = False
    """`target` is a user's code, so SFT trials depend on the grader's version too."""
    isolated: bool = False
    """Grading may hang, so it runs in a process that can be killed."""
    prepare: Callable[[], object] | None = None
    """Slow imports of an isolated grader, done once in that process before any answer's time starts."""
    clean_gold: Callable[[str], str] = str.strip
    """A file's answer in its plain spelling. Raises InputError for one that no completion could match."""
    reframe: Callable[[Problem, Size], Problem] | None = None
    """(problem with an image, the width and height in which the model gives points) -> the problem to use.

    Its answer records that frame, so that grading needs nothing else, and its target is in that frame.
    """


GRADERS: Registry[Grader] = Registry("grader")
