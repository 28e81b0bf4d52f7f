"""The settings with which a stage can be run: first those common to its trials, then each trial's own."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from curricle.planning.stages import Stage
from curricle.scheduling.sizing import Placement
from curricle_datasets.core.errors import InputError
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.settings import EvalConfig, ResourcesConfig, TrialConfig
from curricle_trainers.trial.spec import TrialSpec

RUNTIME_SETTINGS = {
    "resources": tuple(ResourcesConfig.model_fields),
    "train": ("micro_batch_tokens", "gradient_checkpointing", "precision"),
    "rollout": ("engine", "cache_gb"),
}
"""The settings that say how a job runs, by section. Trials that share a stage may differ in them."""


@dataclass(frozen=True, eq=False)
class Way:
    """One way to run a stage."""

    spec: TrialSpec
    sized_as: TrialConfig
    """The settings from which its placements are made: the first, and any after a failure."""
    placement: Placement
    trials: set[str]
    """The trials whose own settings these are. If it cannot be run this way, only they fail."""


def ways_of(stage: Stage, place: Callable[[TrialConfig], Placement]) -> list[Way]:
    """Returns the way that favours no trial, and then the trials' own ways that differ from it."""
    common = common_spec(stage)

    def way(spec: TrialSpec, trials: Iterable[str]) -> Way:
        config = _as_sized(stage, spec.config)
        return Way(spec, config, place(config), set(trials))

    groups = defaultdict(list)
    for trial, spec in stage.specs.items():
        groups[_runtime_key(spec.config)].append(trial)
    ways = [way(common, groups.pop(_runtime_key(common.config), ()))]
    for trials in groups.values():
        with suppress(InputError):  # it asks for more than the cluster has, which must not stop this stage
            ways.append(way(stage.specs[trials[0]], trials))
    return ways


def _as_sized(stage: Stage, config: TrialConfig) -> TrialConfig:
    """Returns the settings by which a stage is sized. One that only samples loads nothing that training needs."""
    evaluations = [evaluation for evaluation, _ in stage.evaluations.values()]
    if not (0 < stage.start == stage.end and all(evaluation.graded for evaluation in evaluations)):
        return config
    longest = config.eval.model_copy(update={"max_tokens": max(evaluation.max_tokens for evaluation in evaluations)})
    return config.model_copy(update={"algorithm": AlgorithmConfig(name="zero_shot"), "eval": longest})


def common_spec(stage: Stage) -> TrialSpec:
    """Returns the stage's spec with the default for each running setting on which its trials differ.

    A fast path that any of them turns off is off. A stage that evaluates step 0 trains nothing, so it also has no
    adapter, critic, reference or optimiser.
    """
    config = stage.spec.config
    configs = [spec.config for spec in stage.specs.values()]
    if stage.end == 0:
        evaluation, _ = next(iter(stage.evaluations.values()))
        config = TrialConfig(model=config.model, algorithm=AlgorithmConfig(name="zero_shot")).model_copy(
            update={"prompt": evaluation.prompt, "eval": EvalConfig(max_tokens=evaluation.max_tokens)}
        )
    sections = {}
    for name, keys in RUNTIME_SETTINGS.items():
        section, agreed = getattr(config, name), {}
        for key in keys:
            values = {getattr(getattr(own, name), key) for own in configs}
            agreed[key] = values.pop() if len(values) == 1 else type(section).model_fields[key].default
        if "turn_off" in agreed:
            agreed["turn_off"] = tuple(dict.fromkeys(path for own in configs for path in own.resources.turn_off))
        sections[name] = section.model_copy(update=agreed)
    return replace(stage.spec, config=config.model_copy(update=sections))


def _runtime_key(config: TrialConfig) -> tuple[object, ...]:
    """Returns what tells two ways apart. With LoRA, a job holds the frozen weights in less memory."""
    return config.lora, *(
        getattr(getattr(config, name), key) for name, keys in RUNTIME_SETTINGS.items() for key in keys
    )
