"""Turns a trial's settings into its id, its schedule, the names of its states and its evaluations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import Versions
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import DatasetSettings
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.settings import KL_ESTIMATORS
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.settings import ModelConfig, PromptConfig, TrialConfig
from curricle_trainers.trial import evaluations
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.history import History, state_name
from curricle_trainers.trial.normalize import ADAPTIVE, OPTIMIZATION, SAMPLING, for_images, is_rl, normalize, warm_start
from curricle_trainers.trial.schedule import Schedule
from curricle_trainers.trial.sources import Sources

SCHEDULED = ("max_steps", "epochs", "schedule", "warmup_steps", "warmup_ratio", "min_lr_ratio")
"""Settings that reach a step only through the schedule's rules, so trials that differ in them can share."""


@dataclass(frozen=True)
class TrialSpec:
    id: str
    config: TrialConfig
    """Effective settings, with paths as written."""
    dataset: DatasetSettings
    """With paths that this process can open."""
    prompt: PromptConfig
    schedule: Schedule
    history: History
    evaluations: tuple[EvalSpec, ...]
    probe: EvalSpec | None
    warm: "TrialSpec | None"
    train_levels: tuple[int, ...]
    """The levels that it or its warm start trains on."""
    content: str
    """A hash of what decides its weights and no setting shows: the data's rows, and behaviour versions."""
    trains_vision: bool
    """Text leaves a vision tower alone, where weight decay would otherwise wear it down."""

    @property
    def eval_steps(self) -> list[int]:
        every, schedule = self.config.eval.every, self.schedule
        stride = schedule.steps_per_epoch if every == "epoch" else every or schedule.steps or 1
        return sorted({*range(0, schedule.steps, stride), *schedule.ends})


class SpecBuilder:
    """Makes recipes, reading each data file once. `locate` turns a path as written into one to open."""

    def __init__(
        self, locate: Callable[[str], str] = str, training: Versions | None = None, evaluation: Versions | None = None
    ) -> None:
        """`training` and `evaluation` are the behaviour versions that a folder keeps to. None means today's."""
        self.sources = Sources(locate, training, evaluation)

    def make(self, config: TrialConfig, share: bool = True) -> TrialSpec:
        """With `share` off, no other trial's states have the names of this one's."""
        salt = "" if share else self._make(config.model_copy(update={"extend": ()}), "").id
        return self._make(config, salt)

    def _make(self, config: TrialConfig, salt: str) -> TrialSpec:
        config = normalize(config)
        data = self.sources.dataset(config.dataset)
        grader, images = data.dataset.grader, evaluations.image_graders(data.dataset)
        config = _for_data(config, images)
        if config.algorithm.name == "sft" and not data.dataset.has_traces:
            raise InputError(
                f"SFT needs a worked trace for each problem, and dataset {config.dataset.name} has none "
                "(for a file, name the column in dataset.columns.trace)"
            )
        warm_config = warm_start(config)
        warm = self._make(warm_config, salt) if warm_config else None
        prompt, schedule = for_images(_prompt(config, grader), images), Schedule.of(config, data.dataset.train_sizes)
        limits = config.dataset.filter.non_default("tokenizer", "max_prompt_tokens", "max_total_tokens")
        rows: list[object] = [data.train_rows, limits]
        if config.dataset.max_prompt_tokens:
            rows.append(config.dataset.max_prompt_tokens)
        probe = evaluations.probe(config, prompt, self.sources, rows)
        feedback = _reward_key(config, GRADERS.at(grader, self.sources.training_versions))
        data_key = [rows, evaluations.prompt_key(grader, prompt), feedback, probe and probe.key]
        constants = _invariants_hash(config, data_key, schedule)
        origin = warm.history.final if warm else base_state(config.model, salt)
        scheduled = [config.train.non_default(*SCHEDULED), config.non_default("capo", "curriculum", "extend")]
        pacing = CURRICULA.versions[config.curriculum.name]
        levels = tuple(sorted({*data.dataset.train_sizes, *(warm.train_levels if warm else ())}))
        trained = config.dataset
        if len(levels) > len(data.dataset.train_sizes):
            trained = trained.model_copy(update={"train_levels": levels})
        versions = ALGORITHMS.versions[config.algorithm.name], pacing
        return TrialSpec(
            id=digest(config.model.non_default(), constants, scheduled, pacing, warm and warm.id)[:12],
            config=config,
            dataset=data.settings,
            prompt=prompt,
            schedule=schedule,
            history=History.chain(origin, constants, schedule.segments()),
            evaluations=evaluations.results(config, prompt, self.sources, trained),
            probe=probe,
            warm=warm,
            train_levels=levels,
            content=digest(data.train_rows, feedback, versions, warm and warm.content),
            trains_vision=bool(images) and not config.train.freeze_vision,
        )


def base_state(model: ModelConfig, salt: str = "") -> str:
    return state_name(digest(model.non_default(), salt), 0)


def _for_data(config: TrialConfig, image_graders: list[str]) -> TrialConfig:
    """Drops the settings for images where neither training nor a benchmark has a use for them."""
    prompt, train = config.prompt, config.train
    if prompt.max_pixels or prompt.coordinates:
        prompt = for_images(prompt, image_graders + evaluations.benchmark_image_graders(config.eval.benchmarks))
    if not image_graders:
        train = train.model_copy(update={"freeze_vision": False})
    return config.model_copy(update={"prompt": prompt, "train": train})


def _prompt(config: TrialConfig, grader: str) -> PromptConfig:
    """Settles `one_shot`: True where the example is really shown, else unset."""
    prompt = config.prompt
    wanted = config.algorithm.name != "sft" if prompt.one_shot is None else prompt.one_shot
    shown = wanted and not prompt.template and GRADERS[grader].one_shot_template
    return prompt.model_copy(update={"one_shot": True if shown else None})


def _reward_key(config: TrialConfig, grader: str) -> object:
    """What the model learns from: rewards in RL, and in SFT only the form of the targets."""
    own, name = GRADERS[grader], config.algorithm.name
    if is_rl(config) or (name == "sft" and own.versioned_target):
        return GRADERS.version(grader)
    return name == "sft" and own.target(own.example)


def _unless(settings: dict[str, Any], implied: Mapping[str, object]) -> dict[str, Any]:
    """Without the values that other settings imply, so that writing one out changes no id."""
    return {key: value for key, value in settings.items() if key not in implied or value != implied[key]}


def _invariants_hash(config: TrialConfig, data_key: object, schedule: Schedule) -> str:
    """Names all that every step of a trial depends on, beyond its state and the schedule's rules."""
    algorithm, curriculum = config.algorithm, config.curriculum
    order = CURRICULA[curriculum.name].order
    implied = {"clip_high": algorithm.clip, "kl_estimator": KL_ESTIMATORS[algorithm.kl_in]}
    return digest(
        data_key,
        [algorithm.name, ALGORITHMS.versions[algorithm.name], _unless(algorithm.non_default(), implied)],
        config.train.non_default("freeze_vision", *(key for key in OPTIMIZATION if key not in SCHEDULED)),
        _unless(config.lora.non_default(), {"alpha": config.lora.rank}),
        is_rl(config) and config.rollout.non_default(*SAMPLING),
        config.capo.non_default("mask"),
        [schedule.epoch_size, bool(config.train.epochs), config.seed],
        order != "shuffled" and [order, CURRICULA.versions[curriculum.name], curriculum.non_default(*ADAPTIVE)],
    )
