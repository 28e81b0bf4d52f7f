"""The interface of a grader, and the registry of graders."""

from collections.abc import Callable
from dataclasses import dataclass

from curricle_datasets.core.registry import Registry
from curricle_datasets.picture import Size
from curricle_datasets.problem import Grade, Problem


@dataclass(frozen=True)
class Grader:
    """How a kind of problem is put to a model, what SFT teaches for it, and what reward a completion earns."""

    grade: Callable[..., Grade]
    """Grades one completion: (completion, gold answer, truncated) -> Grade. The completion follows `prefill`.

    A plugin's is a `Reward`, which takes its options and its row's columns as a fourth argument.
    """
    reward_range: tuple[float, float]
    """The lowest and the highest reward. An answer that times out earns the lowest."""
    template: str
    """The user's turn. `{problem}` is replaced by the problem, and other braces are left alone."""
    target: Callable[[Problem], str]
    """Returns the completion that SFT teaches for a problem."""
    prefill: str = ""
    """The text that opens the model's turn, as part of the prompt."""
    one_shot_template: str | None = None
    """A template with a worked example, used in place of `template` under `prompt.one_shot`."""
    example: Problem = Problem("problem", "answer", "trace")  # noqa: RUF009 (it is frozen)
    """Any problem that `target` accepts. Its target stands for the form of all targets in the ids of SFT trials."""
    versioned_target: bool = False
    """Whether `target` is a user's code, so that SFT trials depend on the grader's version too."""
    isolated: bool = False
    """Whether grading may hang, and so runs in a process that can be killed."""
    prepare: Callable[[], object] | None = None
    """Does an isolated grader's slow imports, once in that process and before any answer's time starts."""
    clean_gold: Callable[[str], str] = str.strip
    """Returns a file's gold answer in its plain spelling. Raises InputError for one that no completion could match."""
    reframe: Callable[[Problem, Size], Problem] | None = None
    """Returns a problem with an image as it is for a model that writes points in the given width and height.

    Its answer records that frame, so that grading needs nothing else, and its target is in that frame.
    """
    concurrency: int = 1
    """How many answers an isolated grader may be given at once, each in a thread."""


GRADERS: Registry[Grader] = Registry("grader")
