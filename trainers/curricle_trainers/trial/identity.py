"""What makes two trials the same: the one place that decides a trial's id, and what the names of its states hash.

Released ids must never change. So every argument of `digest` here stays as it is, and a new setting enters a hash
only when it differs from its default. All functions take normalized settings.
"""

import re
from collections.abc import Mapping
from typing import Any

from curricle_datasets.core.hashing import digest
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.settings import KL_ESTIMATORS
from curricle_trainers.curricula.base import CURRICULA, SAMPLER_SETTINGS
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.trial.history import state_name
from curricle_trainers.trial.normalize import OPTIMIZATION, SAMPLING, imitates, is_rl
from curricle_trainers.trial.schedule import Schedule

SCHEDULED = ("max_steps", "epochs", "schedule", "warmup_steps", "warmup_ratio", "min_lr_ratio")
"""Settings of `train` that reach a step only through the schedule's rules, so trials that differ in them can share."""

_OUTSIDE_ID = re.compile(
    r"(eval|checkpoint|resources)\.|label|dataset\.(eval_|path|filter\.eval)|rollout\.(engine|cache_gb)"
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
    scheduled = [config.train.non_default(*SCHEDULED), config.non_default("capo", "curriculum", "extend")]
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


def reward_key(config: TrialConfig, grader: str) -> object:
    """Returns what names a grader's part in training: its version in RL, and in SFT only the form of its targets."""
    own = GRADERS[grader]
    if is_rl(config) or (imitates(config) and own.versioned_target):
        return GRADERS.version(grader)
    return imitates(config) and own.target(own.example)


def invariants_hash(config: TrialConfig, data_key: object, schedule: Schedule) -> str:
    """Returns a hash of all that every step of a trial depends on, beyond its state and the schedule's rules."""
    algorithm, curriculum = config.algorithm, config.curriculum
    implied = {"clip_high": algorithm.clip, "kl_estimator": KL_ESTIMATORS[algorithm.kl_in]}
    sampler: object = False
    if order := CURRICULA[curriculum.name].order:
        sampler = [order, CURRICULA.versions[curriculum.name], curriculum.non_default(*SAMPLER_SETTINGS)]
    return digest(
        data_key,
        [algorithm.name, ALGORITHMS.versions[algorithm.name], _unless(algorithm.non_default(), implied)],
        config.train.non_default("freeze_vision", *(key for key in OPTIMIZATION if key not in SCHEDULED)),
        _unless(config.lora.non_default(), {"alpha": config.lora.rank}),
        is_rl(config) and config.rollout.non_default(*SAMPLING),
        config.capo.non_default("mask"),
        [schedule.epoch_size, bool(config.train.epochs), config.seed],
        sampler,
    )


def content_hash(config: TrialConfig, train_rows: str, reward: object, warm_start_content: str | None) -> str:
    """Returns a hash of what decides a trial's weights and no setting shows: its rows, and behaviour versions."""
    versions = ALGORITHMS.versions[config.algorithm.name], CURRICULA.versions[config.curriculum.name]
    return digest(train_rows, reward, versions, warm_start_content)


def _unless(settings: dict[str, Any], implied: Mapping[str, object]) -> dict[str, Any]:
    """Returns settings without the values that others imply, so that writing one out changes no id."""
    return {key: value for key, value in settings.items() if key not in implied or value != implied[key]}
