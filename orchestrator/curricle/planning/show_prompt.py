"""A trial's first training problem as the model would see it. This loads the model's tokenizer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from curricle.planning.hub import describe
from curricle.planning.planner import Sweep
from curricle.planning.trial import Trial
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading, SourcedProblem, grader_for
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Problem
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.sources import read_graded

if TYPE_CHECKING:
    from curricle_trainers.data.prompts import PromptRenderer

CHECKED = 32
"""The most SFT targets that are graded, at even spaces through the training set."""


def show_prompt(sweep: Sweep, trial: Trial) -> str:
    """Returns the text that `--show-prompt` prints for a trial."""
    spec = sweep.specs[trial.id]
    model = describe(sweep.source.model_path(spec.config.model.name), spec.config.model.revision)
    from curricle_trainers.data.prompts import PromptRenderer, earlier_replies

    grading, problems = read_graded(spec.dataset, "train")
    renderer = PromptRenderer(model.path, model.revision, spec.prompt, GRADERS[grading.grader])
    sample = [renderer.in_model_coordinates(own) for own in problems[:: -(-len(problems) // CHECKED)]]
    problem = sample[0]
    parts = {f"prompt of {trial.name}": renderer.text(problem)}
    if problem.image and (seen := renderer.image(problem)):
        tokens = renderer.prompts([problem], trial.name)[0].count(seen)
        sizes = (" x ".join(map(str, picture.size)) for picture in (problem.image, seen.picture))
        parts["image"] = "{} pixels, shown as {} in {} tokens".format(*sizes, tokens)
    if _has_target(problem):
        earlier = earlier_replies(problem)
        for number, own in enumerate(earlier, 1):
            parts[f"SFT target, reply {number} of {len(earlier) + 1}"] = renderer.reply(own)
        parts["SFT target"] = renderer.reply(problem)
    if notes := [
        *_marks(list(filter(_has_target, sample)), renderer, grading),
        *_surprises(problem, renderer, spec.prompt),
    ]:
        parts["check"] = "\n".join(notes)
    return "\n".join(f"--- {title} ---\n{text}" for title, text in parts.items())


def _has_target(problem: Problem) -> bool:
    return bool(problem.trace) or problem.completion is not None


def _marks(problems: Sequence[Problem], renderer: "PromptRenderer", grading: Grading) -> Iterator[str]:
    """Yields what the problems' own grader makes of their SFT targets. Further rewards are left out."""
    problems = [problem for problem in problems if grader_for(problem, GRADERS[grading.grader]).grades]
    short = []
    with GraderSandbox() as sandbox:
        for problem, tokens in zip(problems, renderer.targets(problems), strict=True):
            own = problem.grading if isinstance(problem, SourcedProblem) else grading
            alone, best = replace(own, terms=(replace(own.terms[0], weight=1),)), GRADERS[own.grader].reward_range[1]
            graded = replace(problem, grading=alone) if isinstance(problem, SourcedProblem) else problem
            grade = alone.submit(sandbox, graded, renderer.decode(tokens, problem), False, len(tokens)).result()
            if not (grade.correct and grade.reward >= best):
                verdict = "timed out" if grade.timed_out else "is right" if grade.correct else "is wrong"
                short.append(
                    f"The target of {problem.problem[:60]!r} {verdict} by the grader {own.grader}, with a reward of "
                    f"{grade.reward:g} out of {best:g}. It ends {renderer.reply(problem)[-60:]!r}, "
                    f"and the answer is {problem.answer[:60]!r}"
                )
    if short:
        yield f"warning: {len(short)} of {len(problems)} SFT targets checked fall short of full marks. {short[0]}"
    elif problems:
        yield f"Full marks from the grader for {len(problems)} of {len(problems)} SFT targets checked."


def _surprises(problem: Problem, renderer: "PromptRenderer", prompt: PromptConfig) -> Iterator[str]:
    if "</think>" in (problem.completion or "") and "</think>" not in renderer.reply(problem):
        yield "warning: thinking is off, so reasoning is taught as plain text. See prompt.chat_template_kwargs"
    if problem.rendered and prompt.system is not None and not prompt.template:
        yield "warning: prompt.system has no effect, since the data's prompts already hold their chat markup"
