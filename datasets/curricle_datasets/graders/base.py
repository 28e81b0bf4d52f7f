"""The interface of a grader, and the registry of graders."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.registry import Registry
from curricle_datasets.graders.golds import accepted, as_text, listed
from curricle_datasets.graders.reward import Reward
from curricle_datasets.picture import Size
from curricle_datasets.problem import Grade, Problem

MAX_ACCEPTED = 1000
"""The most accepted answers of one problem. A completion is graded against each."""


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
    """Returns the completion that SFT teaches for a problem with one answer. `sft_target` takes any problem."""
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
    grades: bool = True
    """Whether it gives verdicts and rewards. Data whose grader gives none is only for SFT."""
    takes_objects: bool = False
    """Whether `clean_gold` reads an object, given as JSON."""
    doubt: Callable[[str], str | None] | None = None
    """Returns why a gold answer that `clean_gold` accepts is not of the kind that this grader is for, or None."""

    @property
    def needs_answer(self) -> bool:
        """Whether a problem must have a gold answer. A user's reward needs one if it reads its `answer`."""
        return self.grade.needs_answer if isinstance(self.grade, Reward) else self.grades

    def gold(self, truth: object) -> str:
        """Returns `Problem.answer` for a row's ground truth: text, a number, a list, an object or None.

        A list holds accepted answers, but a user's reward gets it whole. Raises InputError for what cannot be graded.
        """
        if truth is None or (isinstance(truth, str | list | tuple) and not truth):
            if self.needs_answer:
                raise InputError("there is no answer, and the grader reads one")
            return ""
        if isinstance(self.grade, Reward) or not self.grades:
            return self.clean_gold(as_text(truth))
        if not isinstance(truth, list | tuple):
            return self._one_gold(truth)
        if len(truth) > MAX_ACCEPTED:
            raise InputError(f"{len(truth):,} accepted answers is over the limit of {MAX_ACCEPTED:,}")
        golds = list(dict.fromkeys(map(self._one_gold, truth)))
        if len(golds) > 1 and self.reframe:
            raise InputError("a step on a screenshot has one right action, and this row lists several")
        return as_text(golds) if len(golds) > 1 else golds[0]

    def _one_gold(self, truth: object) -> str:
        text = as_text(truth).strip()
        if not text or isinstance(truth, list | tuple):
            raise InputError(f"{truth!r:.60} is no answer. A list holds accepted answers, each a text or a number")
        if isinstance(truth, dict) and not self.takes_objects:
            raise InputError(
                f"the answer is an object with {', '.join(map(str, truth))[:80]}, which the grader cannot read. "
                "Name the field that holds the answer, or use a reward of your own, which gets the whole object"
            )
        return self.clean_gold(text)

    def misfit(self, truth: object) -> str | None:
        """Returns why a row's ground truth does not suit this grader, or None. It is stricter than `gold`."""
        try:
            golds = accepted(self.gold(truth))
        except InputError as error:
            return str(error)
        return self.doubt(golds[0]) if self.doubt else None

    def sft_target(self, problem: Problem) -> str:
        """Returns the completion that SFT teaches for a problem. Of several accepted answers, it has the first."""
        return self.target(replace(problem, answer=accepted(problem.answer)[0]) if listed(problem.answer) else problem)


GRADERS: Registry[Grader] = Registry("grader")
