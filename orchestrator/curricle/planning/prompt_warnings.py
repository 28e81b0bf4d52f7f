"""What a plan says about prompts: braces that stay as text, and a folder that renders by earlier rules."""

from collections.abc import Iterable, Iterator

from curricle_datasets.core.errors import suggest
from curricle_trainers.trial.evaluations import turns_thinking_off
from curricle_trainers.trial.sources import Sources
from curricle_trainers.trial.spec import TrialSpec
from curricle_trainers.trial.templates import is_corrected, placeholders


def prompt_warnings(specs: Iterable[TrialSpec], sources: Sources) -> list[str]:
    """Returns each warning about these trials' prompts once."""
    asked = (spec for spec in specs if spec.prompt.template or spec.prompt.chat_template_kwargs)
    return list(dict.fromkeys(text for spec in asked for text in _warnings(spec, sources)))


def _warnings(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    names, parts = placeholders(spec.prompt.template), sources.trained(spec.config.dataset)
    if not is_corrected(sources.training_versions):
        if names or any(turns_thinking_off(part.dataset.grader, spec.prompt) for part in parts):
            yield (
                "this folder keeps the prompts that it began with, in which prompt.template fills no column and "
                "<think> is opened even with thinking off. Run in a new folder for the correction"
            )
        return
    for part in parts:
        where, columns = part.settings.path or part.settings.name, list(part.dataset.columns)
        for name in (name for name in names if name not in part.shown):
            if name.lower() in columns:
                yield f"prompt.template: {{{name}}} stays as it is written, since it would give away the answer"
            else:
                yield (
                    f"prompt.template: {{{name}}} stays as it is written, since {where} has no such column. "
                    f"{suggest(name, columns)}"
                ).rstrip()
