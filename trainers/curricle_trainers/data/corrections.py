"""Tells whether today's rules render a trial as version 1 did, so that results of one are not taken for the other's."""

from collections.abc import Iterator

from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.data.prompts import PromptRenderer
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.normalize import imitates
from curricle_trainers.trial.sources import Split, read_graded
from curricle_trainers.trial.spec import TrialSpec

COMPARED = 64
"""Plain problems compared, at even spaces through a set. All those with turns or tags of their own are."""


def rendering_changed(spec: TrialSpec, model: str, revision: str | None) -> bool:
    """Returns whether a trial's prompts, SFT targets or graded completions differ from those of version 1."""
    for source, split, prompt, taught in _sets(spec):
        grading, problems = read_graded(source, split)
        renderers = [PromptRenderer(model, revision, prompt, GRADERS[grading.grader], new) for new in (False, True)]
        stride = max(1, len(problems) // COMPARED)
        for place, problem in enumerate(problems):
            if place % stride == 0 or problem.messages[1:] or (taught and "<" in (problem.trace or "")):
                own = renderers[0].in_model_coordinates(problem)
                old, new = ((r.text(own), r.as_graded("", own), taught and r.reply(own)) for r in renderers)
                if old != new:
                    return True
    return False


def _sets(spec: TrialSpec) -> Iterator[tuple[DatasetSettings | BenchmarkSettings, Split, PromptConfig, bool]]:
    """Yields each set of a trial's problems, with its prompt and whether SFT teaches it."""
    for stage in (spec.warm, spec):
        if stage and stage.schedule.steps:
            yield stage.dataset, "train", stage.prompt, imitates(stage.config)
    for own in spec.evaluations:
        # The published benchmarks are plain questions, and would have to be downloaded.
        if not (isinstance(own.source, BenchmarkSettings) and own.source.is_published):
            yield own.source, own.split, own.prompt, False
