"""Drops the settings that have no effect on a trial, and refuses those that cannot work together."""

from collections.abc import Iterable
from typing import Any, TypeVar

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.section import Section
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import LengthFilter
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import ESTIMATOR_SETTINGS, OBJECTIVES, POLICY_LOSSES, ObjectiveSpec
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.curricula.base import CURRICULA, SAMPLER_SETTINGS
from curricle_trainers.curricula.settings import CurriculumConfig
from curricle_trainers.settings import (
    CapoConfig,
    EvalConfig,
    LoraSettings,
    OptimizerConfig,
    PromptConfig,
    TrialConfig,
    WarmStartConfig,
)

S = TypeVar("S", bound=Section)

SAMPLING = ("max_tokens", "temperature", "top_p")
OPTIMIZATION = tuple(OptimizerConfig.model_fields)
BENCHMARK_TEMPERATURE = 1.0
"""For a benchmark that asks for several samples where evaluation is greedy: the model's own distribution."""
_NO_TRAINING = ("curriculum", "extend", "lora", "seed", "train")
"""The sections that have no effect on a trial that does not train."""
_ONLY_RL = ("algorithm", "capo", "warm_start")
"""The sections that have an effect only in RL, but for the algorithm's name."""


def objective_of(config: TrialConfig) -> ObjectiveSpec | None:
    """Returns the objective of a trial's algorithm, or None if it only evaluates."""
    name = ALGORITHMS[config.algorithm.name].objective
    return OBJECTIVES[name] if name else None


def trains(config: TrialConfig) -> bool:
    """Returns whether a trial changes the model's weights."""
    return objective_of(config) is not None


def is_rl(config: TrialConfig) -> bool:
    """Returns whether a trial learns from the rewards of its own responses."""
    objective = objective_of(config)
    return objective is not None and objective.needs_rollouts


def imitates(config: TrialConfig) -> bool:
    """Returns whether a trial learns from its problems' traces, as SFT does."""
    objective = objective_of(config)
    return objective is not None and objective.needs_traces


def normalize(config: TrialConfig) -> TrialConfig:
    """Returns `config` with every setting that has no effect at its default. Ids are hashed from this."""
    dataset = config.dataset
    if not dataset.filter.tokenizer:
        dataset = dataset.model_copy(update={"filter": LengthFilter()})
    new: dict[str, Any] = {"eval": _eval(config), "dataset": dataset}
    if trains(config):
        new["curriculum"] = _curriculum(config)
        new["lora"] = config.lora if config.lora.rank else LoraSettings()
        new["train"] = _train(config.train)
    else:
        new |= {"curriculum": CurriculumConfig(), "lora": LoraSettings(), "seed": 0, "extend": ()}
        new["dataset"] = _reset(dataset, "train_size", "max_prompt_tokens")
        new["train"] = _reset(config.train, *OPTIMIZATION, "freeze_vision")
    if is_rl(config):
        _check_rl(config)
        new |= {"algorithm": _algorithm(config.algorithm), "capo": _capo(config.capo)}
        if config.warm_start.name == "none":
            new["warm_start"] = WarmStartConfig()
    else:
        new["algorithm"] = AlgorithmConfig(name=config.algorithm.name)
        new |= {"capo": CapoConfig(), "warm_start": WarmStartConfig()}
        if CURRICULA[new["curriculum"].name].pass_rates == "never":  # or else the probe samples with these
            new["rollout"] = _reset(config.rollout, *SAMPLING)
    return config.model_copy(update=new)


def for_images(prompt: PromptConfig, graders: Iterable[str]) -> PromptConfig:
    """Returns `prompt` without the image settings that no problem needs. `graders` grade the problems with images."""
    has_points = [GRADERS[grader].reframe is not None for grader in graders]
    if not has_points:
        return _reset(prompt, "coordinates", "max_pixels")
    return prompt if any(has_points) else _reset(prompt, "coordinates")


def ignores(config: TrialConfig, key: str) -> bool:
    """Returns whether a dotted key belongs to a kind of training that this algorithm does not do."""
    section = key.partition(".")[0]
    if section in _ONLY_RL:
        return key != "algorithm.name" and not is_rl(config)
    return section in _NO_TRAINING and not trains(config)


def warm_start(config: TrialConfig) -> TrialConfig | None:
    """Returns the SFT trial that a normalized `config` starts from, if it has a warm start."""
    warm = config.warm_start
    if not warm.non_default():
        return None
    return config.model_copy(
        update={
            "algorithm": AlgorithmConfig(name="sft"),
            "dataset": config.dataset.model_copy(
                update=warm.model_dump(include={"train_levels", "train_size"}, exclude_none=True)
            ),
            "train": config.train.model_copy(update=dict(warm.train)),
            "lora": warm.lora,
            "extend": (),
            "curriculum": warm.curriculum,
            "seed": config.seed if warm.seed is None else warm.seed,
        }
    )


def _eval(config: TrialConfig) -> EvalConfig:
    benchmarks = tuple(
        own.model_copy(update={"temperature": BENCHMARK_TEMPERATURE})
        if (own.samples or 1) > 1 and own.temperature is None and not config.eval.temperature
        else own
        for own in config.eval.benchmarks
    )
    max_tokens = config.eval.max_tokens or config.rollout.max_tokens
    return config.eval.model_copy(update={"max_tokens": max_tokens, "benchmarks": benchmarks})


def _reset(section: S, *keys: str) -> S:
    fields = type(section).model_fields
    return section.model_copy(update={key: fields[key].get_default(call_default_factory=True) for key in keys})


def _curriculum(config: TrialConfig) -> CurriculumConfig:
    curriculum, spec = config.curriculum, CURRICULA[config.curriculum.name]
    if spec.needs_rewards and not is_rl(config):
        raise InputError(f"curriculum {curriculum.name} follows rewards, so it needs an RL algorithm")
    unused = [key for key in SAMPLER_SETTINGS if key not in spec.used_settings]
    if config.algorithm.group_size < spec.min_group_size:
        raise InputError(
            f"algorithm.group_size: curriculum {curriculum.name} compares samples, "
            f"so it needs at least {spec.min_group_size}"
        )
    if spec.options:
        spec.options.checked(curriculum.options, "curriculum.options", f"the curriculum {curriculum.name}")
    else:
        unused.append("options")
    if spec.pass_rates == "never":
        unused.append("probe_samples")
    if config.train.max_steps or config.train.epochs:
        unused += ["epochs_per_phase"] if spec.rule or spec.follows_phase else ["epochs_per_phase", "repeats"]
    return _reset(curriculum, *unused)


def _train(train: OptimizerConfig) -> OptimizerConfig:
    return _reset(train, "min_lr_ratio") if train.schedule == "constant" else train


def _capo(capo: CapoConfig) -> CapoConfig:
    ramps_from_start = capo.switch_step == 0 and capo.ramp
    return capo if capo.switch or capo.switch_step or ramps_from_start else CapoConfig()


def _algorithm(settings: AlgorithmConfig) -> AlgorithmConfig:
    spec = ALGORITHMS[settings.name]
    unset = {key: value for key, value in spec.defaults.items() if key not in settings.model_fields_set}
    settings = settings.model_copy(update=unset)
    loss = POLICY_LOSSES[settings.loss]
    unused = [key for key in ESTIMATOR_SETTINGS if key not in spec.used_settings]
    for key, options, owner in ("options", spec.options, settings.name), ("loss_options", loss.options, settings.loss):
        if options:
            options.checked(getattr(settings, key), f"algorithm.{key}", owner)
        else:
            unused.append(key)
    if not loss.uses_clip:
        unused += ["clip", "clip_high"]
    if not loss.uses_dual_clip:
        unused.append("dual_clip")
    if settings.group_size == 1:  # dynamic sampling keeps every group of one
        unused.append("dynamic_sampling")
    if not settings.dynamic_sampling or settings.group_size == 1:
        unused += ["max_sampling_rounds", "short_batch"]
    if not spec.uses_rewards:
        unused.append("overlong_buffer")
    if not (settings.overlong_buffer and spec.uses_rewards):
        unused.append("overlong_penalty")
    if not settings.kl_coef:
        unused += ["kl_in", "kl_estimator", "kl_target"]
    if not (settings.kl_coef and settings.kl_target):
        unused.append("kl_horizon")
    if settings.mismatch == "none":
        unused.append("mismatch_cap")
    return _reset(settings, *unused)


def _check_rl(config: TrialConfig) -> None:
    settings, least = config.algorithm, ALGORITHMS[config.algorithm.name].min_group_size
    if settings.group_size < least:
        raise InputError(f"algorithm.group_size: {settings.name} compares samples, so it needs at least {least}")
    if not config.rollout.temperature:
        raise InputError("rollout.temperature: RL has to sample, so it must be above 0")
    if settings.mini_batches > config.train.batch_size:
        raise InputError("algorithm.mini_batches: there cannot be more than train.batch_size")
    if settings.kl_coef and settings.kl_in == "reward" and not ALGORITHMS[settings.name].uses_rewards:
        raise InputError(f"algorithm.kl_in: {settings.name} reads only verdicts and no reward, so set it to loss")
    if settings.kl_coef and settings.kl_target and settings.kl_in != "reward":
        raise InputError("algorithm.kl_target adapts a penalty in the reward: set algorithm.kl_in to reward")
