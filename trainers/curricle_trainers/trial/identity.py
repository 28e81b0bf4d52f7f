"""What makes two trials the same: the one place that decides a trial's id, and what the names of its states hash.

Released ids must never change. So every argument of `digest` here stays as it is, and a new setting enters a hash
only when it differs from its default. All functions take normalized settings.
"""

import re
from collections.abc import Mapping
from typing import Any

from curricle_datasets.core.hashing import digest
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES
from curricle_trainers.algorithms.settings import KL_ESTIMATORS, AlgorithmConfig
from curricle_trainers.curricula.base import CURRICULA, SAMPLER_SETTINGS
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.trial.history import state_name
from curricle_trainers.trial.normalize import OPTIMIZATION, SAMPLING, imitates, is_rl
from curricle_trainers.trial.schedule import Schedule

SCHEDULED = ("max_steps", "epochs", "schedule", "warmup_steps", "warmup_ratio", "min_lr_ratio")
"""Settings of `train` that reach a step only through the schedule's rules, so trials that differ in them can share."""

_OUTSIDE_ID = re.compile(
    r"(eval|checkpoint|resources)\.|label|dataset\.(eval_|path|filter\.eval|grader_timeout)"
    r"|rollout\.(engine|cache_gb)"
    r"|train\.(micro_batch_tokens|gradient_checkpointing|precision)"
)


def outside_id(key: str) -> bool:
    """Returns whether a dotted setting's value is left out of the hashes below.

    Paths are left out, while the rows that they lead to are in. So setting `dataset.eval_path` at all does change
    the id of a trial on a file, since nothing is then held out of its training rows.
    """
    return bool(_OUTSIDE_ID.match(key))


def trial_id(config: TrialConfig, invariants: str, warm_start_id: str | None) -> str:
    """Returns a trial's id, given its `invariants_hash`."""
    sections = config.non_default("capo", "curriculum", "extend")
    if config.curriculum.options:
        sections["curriculum"] = _unless(sections["curriculum"] | _curriculum_options(config), {"options": {}})
    scheduled = [config.train.non_default(*SCHEDULED), sections]
    version = CURRICULA.versions[config.curriculum.name]
    return digest(config.model.non_default(), invariants, scheduled, version, warm_start_id)[:12]


def base_state(model: ModelConfig, salt: str = "") -> str:
    """Returns the name of the state in which a model is as published."""
    return state_name(digest(model.non_default(), salt), 0)


def rows_key(config: TrialConfig, train_rows: str) -> list[object]:
    """Returns what names the training problems: the hash of their rows, and the limits on their length."""
    dataset = config.dataset
    limits = dataset.filter.non_default("tokenizer", "max_prompt_tokens", "max_total_tokens")
    return [train_rows, limits, dataset.max_prompt_tokens] if dataset.max_prompt_tokens else [train_rows, limits]


def reward_key(config: TrialConfig, grading: Grading, columns: str | None) -> object:
    """Returns what names the rewards' part in training. `columns` is a hash of the columns that they name.

    In RL that is their versions, weights, options and columns. In SFT it is only the form of the grader's targets.
    """
    own, version = GRADERS[grading.grader], GRADERS.version(grading.grader)
    if is_rl(config) and (grading.identity() or columns):
        return [version, grading.identity(), columns]
    if is_rl(config) or (imitates(config) and own.versioned_target):
        return [version, columns] if columns else version
    return imitates(config) and own.target(own.example)


def invariants_hash(config: TrialConfig, data_key: object, schedule: Schedule) -> str:
    """Returns a hash of all that every step of a trial depends on, beyond its state and the schedule's rules."""
    return digest(
        data_key,
        _algorithm_key(config.algorithm),
        config.train.non_default("freeze_vision", *(key for key in OPTIMIZATION if key not in SCHEDULED)),
        _unless(config.lora.non_default(), {"alpha": config.lora.rank}),
        is_rl(config) and config.rollout.non_default(*SAMPLING),
        config.capo.non_default("mask"),
        [schedule.epoch_size, bool(config.train.epochs), config.seed],
        _sampler_key(config, schedule),
    )


def content_hash(config: TrialConfig, train_rows: str, reward: object, warm_start_content: str | None) -> str:
    """Returns a hash of what decides a trial's weights and no setting shows: its rows, and behaviour versions."""
    versions = ALGORITHMS.versions[config.algorithm.name], CURRICULA.versions[config.curriculum.name]
    return digest(train_rows, reward, [*versions, *_loss_version(config.algorithm)], warm_start_content)


def _algorithm_key(settings: AlgorithmConfig) -> list[object]:
    values = settings.non_default() | {
        "options": ALGORITHMS[settings.name].options.identity(settings.options),
        "loss_options": POLICY_LOSSES[settings.loss].options.identity(settings.loss_options),
    }
    implied = {"clip_high": settings.clip, "kl_estimator": KL_ESTIMATORS[settings.kl_in]}
    values = _unless(values, implied | {"options": {}, "loss_options": {}})
    return [settings.name, ALGORITHMS.versions[settings.name], values, *_loss_version(settings)]


def _loss_version(settings: AlgorithmConfig) -> list[object]:
    """Returns the policy loss's version as a list of one, or of none while that is 1, as released ids have it."""
    version = POLICY_LOSSES.versions[settings.loss]
    return [] if version == 1 else [version]


def _sampler_key(config: TrialConfig, schedule: Schedule) -> object:
    """Returns what names a curriculum's own sampler. The levels that a rule allows are in the schedule's rules."""
    curriculum, spec = config.curriculum, CURRICULA[config.curriculum.name]
    if not spec.order:
        return False
    settings = curriculum.non_default(*SAMPLER_SETTINGS) | _unless(_curriculum_options(config), {"options": {}})
    if spec.follows_length:
        settings["steps"] = schedule.ends[0]
    if spec.follows_phase:
        settings["phases"] = schedule.phase_starts
    return [spec.order, CURRICULA.versions[curriculum.name], settings]


def _curriculum_options(config: TrialConfig) -> dict[str, Any]:
    return {"options": CURRICULA[config.curriculum.name].options.identity(config.curriculum.options)}


def _unless(settings: dict[str, Any], implied: Mapping[str, object]) -> dict[str, Any]:
    """Returns settings without the values that others imply, so that writing one out changes no id."""
    return {key: value for key, value in settings.items() if key not in implied or value != implied[key]}
