"""Turns a trial's settings into all that a job needs of it: its id, schedule, states and evaluations."""

from collections.abc import Callable
from dataclasses import dataclass

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.registry import Versions
from curricle_datasets.settings import DatasetSettings
from curricle_trainers.settings import PromptConfig, TrialConfig
from curricle_trainers.trial import evaluations, identity
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.history import History
from curricle_trainers.trial.identity import base_state
from curricle_trainers.trial.normalize import for_images, imitates, normalize, warm_start
from curricle_trainers.trial.schedule import Schedule
from curricle_trainers.trial.sources import OpenDataset, Sources
from curricle_trainers.trial.templates import PROBLEM, is_corrected, placeholders


@dataclass(frozen=True)
class TrialSpec:
    """One trial, with everything that follows from its settings and its data worked out."""

    id: str
    config: TrialConfig
    """Its normalized settings, with paths as written."""
    dataset: DatasetSettings
    """Its data set, with paths that this process can open."""
    prompt: PromptConfig
    """How its training problems are put to the model."""
    schedule: Schedule
    history: History
    evaluations: tuple[EvalSpec, ...]
    """The evaluations that are its results."""
    probe: EvalSpec | None
    """The evaluation that measures pass rates for its curriculum, if that needs them."""
    warm: "TrialSpec | None"
    """The SFT trial that it starts from, if any."""
    train_levels: tuple[int, ...]
    """The levels that it or its warm start trains on."""
    content: str
    """A hash of what decides its weights and no setting shows: the data's rows, and behaviour versions."""
    trains_vision: bool
    """Whether the vision tower is trained. Text leaves it alone, where weight decay would otherwise wear it down."""

    @property
    def eval_steps(self) -> list[int]:
        """The steps after which it is evaluated, from 0 to its last."""
        every, schedule = self.config.eval.every, self.schedule
        stride = schedule.steps_per_epoch if every == "epoch" else every or schedule.steps or 1
        return sorted({*range(0, schedule.steps, stride), *schedule.ends})


class SpecBuilder:
    """Makes the specs of a sweep's trials, reading each data file once."""

    def __init__(
        self, locate: Callable[[str], str] = str, training: Versions | None = None, evaluation: Versions | None = None
    ) -> None:
        """`locate` turns a path as written into one to open.

        `training` and `evaluation` are the behaviour versions that a folder keeps to. None means today's.
        """
        self.sources = Sources(locate, training, evaluation)

    def make(self, config: TrialConfig, share: bool = True) -> TrialSpec:
        """Returns a trial's spec. With `share` off, no other trial's states have the names of this one's."""
        salt = "" if share else self._make(config.model_copy(update={"extend": ()}), "").id
        return self._make(config, salt)

    def _make(self, config: TrialConfig, salt: str) -> TrialSpec:
        config = normalize(config)
        if is_corrected(self.sources.training_versions):
            shown = config.dataset.showing(placeholders(config.prompt.template))
            config = config.model_copy(update={"dataset": shown})
        data = self.sources.dataset(config.dataset)
        parts = self.sources.trained(config.dataset)
        _check_template(config.prompt.template, parts)
        graders = [part.dataset.grader for part in parts]
        image_graders = [grader for part in parts for grader in evaluations.image_graders(part.dataset)]
        config = _for_data(evaluations.with_sources(config, self.sources), image_graders, self.sources)
        if imitates(config) and not data.dataset.has_traces:
            raise InputError(
                f"SFT needs a worked trace or a reply for each problem, and dataset {config.dataset.name} lacks some "
                "(for a file, name the column in dataset.columns.trace or dataset.columns.completion, "
                "which may be that of the answers)"
            )
        warm_config = warm_start(config)
        warm = self._make(warm_config, salt) if warm_config else None
        prompt = for_images(evaluations.settled_prompt(config, graders), image_graders)
        schedule = Schedule.of(config, data.dataset.train_sizes)

        rows = identity.rows_key(config, data.train_rows)
        probe = evaluations.probe(config, prompt, self.sources, rows)
        rewards = [identity.reward_key(config, part.grading, part.dataset.column_hashes[0]) for part in parts]
        prompts = [evaluations.prompt_key(grader, prompt, data.settings.versions) for grader in graders]
        reward, asked = (rewards, prompts) if config.dataset.sources else (rewards[0], prompts[0])
        data_key = [rows, asked, reward, probe and probe.key]
        invariants = identity.invariants_hash(config, data_key, schedule)
        origin = warm.history.final if warm else base_state(config.model, salt)

        levels = tuple(sorted({*data.dataset.train_sizes, *(warm.train_levels if warm else ())}))
        trained = config.dataset
        if len(levels) > len(data.dataset.train_sizes):
            trained = trained.model_copy(update={"train_levels": levels})
        return TrialSpec(
            id=identity.trial_id(config, invariants, warm.id if warm else None),
            config=config,
            dataset=data.settings,
            prompt=prompt,
            schedule=schedule,
            history=History.chain(origin, invariants, schedule.segments()),
            evaluations=evaluations.results(config, prompt, self.sources, trained),
            probe=probe,
            warm=warm,
            train_levels=levels,
            content=identity.content_hash(config, data.train_rows, reward, warm.content if warm else None),
            trains_vision=bool(image_graders) and not config.train.freeze_vision,
        )


def _check_template(template: str | None, parts: list[OpenDataset]) -> None:
    """Raises InputError for a template that would ask every problem in the same words."""
    for part in parts:
        if template and PROBLEM not in template and not part.shown:
            raise InputError(
                f"prompt.template must contain {PROBLEM}, or in braces a column of "
                f"{part.settings.path or part.settings.name} other than its answer"
            )


def _for_data(config: TrialConfig, image_graders: list[str], sources: Sources) -> TrialConfig:
    """Returns `config` without the settings for images where neither training nor a benchmark has a use for them."""
    prompt, train = config.prompt, config.train
    if prompt.max_pixels or prompt.coordinates:
        of_benchmarks = evaluations.benchmark_image_graders(config.eval.benchmarks, sources)
        for part in config.dataset.parts().values():
            of_benchmarks += evaluations.image_graders(sources.dataset(part).dataset)
        prompt = for_images(prompt, image_graders + of_benchmarks)
    if not image_graders:
        train = train.model_copy(update={"freeze_vision": False})
    return config.model_copy(update={"prompt": prompt, "train": train})
