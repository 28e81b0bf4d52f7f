"""The evaluations that a trial's settings ask for, each named by all that decides its result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import Versions
from curricle_datasets.dataset import Dataset
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading
from curricle_datasets.settings import MIXTURE, BenchmarkSettings, DatasetSettings
from curricle_datasets.tasks.base import GeneratedDataset
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.settings import PromptConfig, TrialConfig
from curricle_trainers.trial.normalize import SAMPLING, for_images, imitates
from curricle_trainers.trial.sources import OpenDataset, Sources, Split
from curricle_trainers.trial.templates import is_corrected

Kind = Literal["levels", "benchmark", "probe", "validation"]
"""A probe ranks the training problems for a curriculum. Validation steers a search, and is never a result."""


@dataclass(frozen=True)
class EvalSpec:
    """An evaluation: which problems to answer, and how. Its results are stored under a state's name and `key`."""

    key: str
    asking: str
    """A hash of how the problems are put to the model: the part of `key` without the problems and their grading."""
    name: str
    kind: Kind
    source: DatasetSettings | BenchmarkSettings
    split: Split
    prompt: PromptConfig
    max_tokens: int
    temperature: float
    top_p: float
    samples: int
    graded: bool = True
    """Whether responses are sampled and graded. Otherwise its result is the loss on the data's own replies."""


def prompt_key(grader: str, prompt: PromptConfig, versions: Versions | None) -> list[object]:
    """Returns what decides a problem's prompt. It leaves out the grader's version, so fixing a reward keeps it."""
    own = GRADERS[grader]
    key: list[object] = [own.one_shot_template if prompt.one_shot else own.template, own.prefill, prompt.non_default()]
    return [*key, "thinking off"] if turns_thinking_off(grader, prompt) and is_corrected(versions) else key


def turns_thinking_off(grader: str, prompt: PromptConfig) -> bool:
    """Returns whether the chat template is asked to close the think block, while the prefill would open one."""
    prefill = GRADERS[grader].prefill if prompt.prefill is None else prompt.prefill
    switches = (prompt.chat_template_kwargs.get(name, True) for name in ("enable_thinking", "thinking"))
    return prefill.lstrip().startswith("<think>") and prompt.chat is not False and not all(switches)


def settled_prompt(config: TrialConfig, graders: list[str]) -> PromptConfig:
    """Returns the prompt's settings with `one_shot` settled: True where the example is really shown, else unset."""
    prompt = config.prompt
    wanted = not imitates(config) if prompt.one_shot is None else prompt.one_shot
    shown = wanted and not prompt.template and any(GRADERS[grader].one_shot_template for grader in graders)
    return prompt.model_copy(update={"one_shot": True if shown else None})


def image_graders(source: Dataset) -> list[str]:
    """Returns the grader of a data set if it has images, as a list of one or none."""
    return [source.grader] if source.has_images else []


def benchmark_image_graders(benchmarks: Iterable[BenchmarkSettings], sources: Sources) -> list[str]:
    """Returns the graders of those benchmarks that have images."""
    opened = (sources.benchmark(settings) for settings in benchmarks if settings.task != MIXTURE)
    return [benchmark.grader for benchmark in opened if benchmark.has_images]


def with_sources(config: TrialConfig, sources: Sources) -> TrialConfig:
    """Returns `config` with each source of a mixture that has an evaluation split among its benchmarks."""
    listed = {settings.name for settings in config.eval.benchmarks if settings.task == MIXTURE}
    added = []
    for name, part in config.dataset.parts().items():
        if name not in listed and sources.dataset(part).dataset.eval_levels:
            try:
                added.append(BenchmarkSettings(name=name, task=MIXTURE))
            except ValidationError:
                raise InputError(f"dataset.sources: {name} is a published benchmark. Choose another name") from None
    benchmarks = (*added, *config.eval.benchmarks)
    return config.model_copy(update={"eval": config.eval.model_copy(update={"benchmarks": benchmarks})})


def results(
    config: TrialConfig, prompt: PromptConfig, sources: Sources, trained: DatasetSettings
) -> tuple[EvalSpec, ...]:
    """Returns the evaluations that are a trial's results. `trained` is its data set with the levels of every stage."""
    data, sampling, found = sources.dataset(trained), config.eval.model_dump(include={*SAMPLING, "samples"}), []
    grader = data.dataset.grader
    # Regrading renews the graders' versions, and must leave the problems as they were.
    source = data.settings.under(sources.evaluation_versions)
    if data.dataset.eval_levels:
        rows = [data.eval_rows, source.filter.eval and source.filter.non_default()]
        own = _with_eval_pixels(prompt, config) if data.dataset.has_images else prompt
        found.append(_spec(source.name, "levels", source, "eval", rows, grader, own, sampling))
    mixed = [sources.dataset(part).dataset.grader for part in config.dataset.parts().values()]
    for settings in config.eval.benchmarks:
        if not settings.is_published:
            _check_name(settings.name)
        chosen = sampling | settings.model_dump(include=set(sampling), exclude_none=True)
        if settings.task == MIXTURE:
            found.append(_of_source(settings, config, sources, chosen))
            continue
        benchmark = sources.benchmark(settings)
        # A template for the training task would ask for the wrong kind of answer elsewhere.
        own = prompt if benchmark.grader == grader else prompt.model_copy(update=dict.fromkeys(_TASK_PROMPT))
        if benchmark.grader in mixed:  # whatever the weights, so that trials which differ in them are asked alike
            own = for_images(settled_prompt(config, [benchmark.grader]), [])
        if own.template and (shown := _shown(config, sources)):
            if (showing := sources.benchmark(settings.showing(shown))).shown == shown:
                benchmark = showing
            else:  # it lacks a column of the template
                own = own.model_copy(update=dict.fromkeys(_TASK_PROMPT))
        if images := config.prompt.non_default("max_pixels", "coordinates"):
            own = for_images(own.model_copy(update=images), benchmark_image_graders([settings], sources))
        if config.eval.max_pixels and benchmark.has_images:
            own = _with_eval_pixels(own, config)
        timeout = settings.grader_timeout or config.dataset.grader_timeout
        located = benchmark.settings.model_copy(update={"grader_timeout": timeout})
        found.append(_spec(settings.name, "benchmark", located, "eval", benchmark.rows, benchmark.grader, own, chosen))
    names = [evaluation.name for evaluation in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"eval.benchmarks names a benchmark twice, or as the data set is named: {twice[0]}. Give one another name"
        )
    return tuple(found)


def _shown(config: TrialConfig, sources: Sources) -> tuple[str, ...]:
    """Returns the columns that `prompt.template` takes from the training data."""
    return tuple(sorted({name for part in sources.trained(config.dataset) for name in part.shown}))


def _of_source(
    settings: BenchmarkSettings, config: TrialConfig, sources: Sources, sampling: dict[str, Any]
) -> EvalSpec:
    """Returns the evaluation of one source of a mixture, on that source's own evaluation split."""
    name, part = settings.name, config.dataset.parts().get(settings.name)
    if part is None or not sources.dataset(part).dataset.eval_levels:
        raise InputError(
            f"eval.benchmarks: {name}: dataset.sources has no source of that name with an evaluation split"
        )
    for key in settings.non_default().keys() - {"name", "task", *sampling}:
        raise InputError(
            f"eval.benchmarks: {name}: a source's problems and grading follow dataset.sources; remove {key}"
        )
    data = sources.dataset(part)
    source = data.settings.under(sources.evaluation_versions)
    rows = [data.eval_rows, source.filter.eval and source.filter.non_default()]
    prompt = for_images(settled_prompt(config, [data.dataset.grader]), image_graders(data.dataset))
    own = _with_eval_pixels(prompt, config) if data.dataset.has_images else prompt
    return _spec(name, "benchmark", source, "eval", rows, data.dataset.grader, own, sampling)


def _check_name(name: str) -> None:
    """Raises InputError for a name that tables or other evaluations already use."""
    from curricle_trainers.storage.evaluations import RESERVED_NAMES  # it loads pyarrow, which most plans do without

    if name.lower() in {*RESERVED_NAMES, "validation", "pass_rates"} or re.search("^average|_low$|_high$", name):
        raise InputError(f"{name!r} cannot name an evaluation, since Curricle's tables use it. Choose another name")


def _with_eval_pixels(prompt: PromptConfig, config: TrialConfig) -> PromptConfig:
    budget = config.eval.max_pixels
    return prompt.model_copy(update={"max_pixels": None if budget == "model" else budget}) if budget else prompt


def probe(config: TrialConfig, prompt: PromptConfig, sources: Sources, rows: object) -> EvalSpec | None:
    """Returns the evaluation that measures pass rates on the training problems, if the curriculum needs them."""
    data, needed = sources.dataset(config.dataset), CURRICULA[config.curriculum.name].pass_rates
    if needed == "never" or (needed == "if_unrated" and data.dataset.has_ratings):
        return None
    sampling = config.rollout.model_dump(include=set(SAMPLING)) | {"samples": config.curriculum.probe_samples}
    if config.dataset.sources or data.dataset.column_hashes[0]:
        rows = [rows, [_graded_key(own, prompt) for own in sources.trained(config.dataset)]]
    return _spec("pass_rates", "probe", data.settings, "train", rows, data.dataset.grader, prompt, sampling)


def _graded_key(data: OpenDataset, prompt: PromptConfig) -> list[object]:
    """Returns what decides how a data set's training problems are asked and graded, beyond their rows."""
    grader = data.grading.grader
    asked = prompt_key(grader, prompt, data.settings.versions)
    return [asked, GRADERS.version(grader), data.grading.identity(), data.dataset.column_hashes[0]]


def validation(
    config: TrialConfig, prompt: PromptConfig, sources: Sources, size: int, path: str | None, max_tokens: int
) -> EvalSpec:
    """Returns halving's evaluation: greedy answers to `size` problems a level, from a file or a validation split."""
    own = sources.dataset(config.dataset).dataset
    if config.dataset.sources:
        raise InputError("halving: a mixture has no one grader by which to rank its trials")
    split: Split = "eval" if path else "validation"
    if path:
        kept = config.dataset.model_dump(include={"columns", "grader_options", "rewards", "grader_timeout"})
        settings = DatasetSettings(name="file", path=path, eval_path=path, grader=own.grader, **kept)
        settings = settings.showing(config.dataset.shown)
    elif isinstance(own, GeneratedDataset):
        settings = config.dataset.model_copy(update={"eval_levels": tuple(own.train_sizes)})
    else:
        raise InputError(
            f"halving.path: dataset {config.dataset.name} has no validation split, so name a file of problems"
        )
    data = sources.dataset(settings.model_copy(update={"eval_size": size}))
    sampling = {"max_tokens": max_tokens, "temperature": 0.0, "samples": 1}
    source = data.settings.under(sources.evaluation_versions)
    return _spec("validation", "validation", source, split, data.eval_rows, own.grader, prompt, sampling)


_TASK_PROMPT = ("template", "prefill", "one_shot")
_NO_SAMPLING = {"max_tokens": 1, "temperature": 0.0, "samples": 1}
"""For a held-out loss, which no setting of sampling changes."""


def _spec(
    name: str,
    kind: Kind,
    source: DatasetSettings | BenchmarkSettings,
    split: Split,
    rows: object,
    grader: str,
    prompt: PromptConfig,
    sampling: dict[str, Any],
) -> EvalSpec:
    graded = GRADERS[grader].grades
    if not graded:
        if kind in ("probe", "validation"):
            needs = "a curriculum that measures pass rates" if kind == "probe" else "halving"
            raise InputError(f"dataset.grader: {needs} needs verdicts, and the grader {grader} gives none")
        sampling = _NO_SAMPLING
    if not sampling["temperature"]:
        if sampling["samples"] > 1:
            raise InputError(
                f"{name}: {sampling['samples']} greedy samples would all be equal; set a temperature above 0"
            )
        sampling = sampling | {"top_p": 1.0}
    asking = digest(prompt_key(grader, prompt, source.versions), sampling, getattr(source, "seed", 0))
    grading = Grading.of(grader, source)
    key = digest(kind, asking, rows, grader, GRADERS.version(grading.grader), *grading.identity())
    return EvalSpec(key, asking, name, kind, source, split, prompt, **sampling, graded=graded)
