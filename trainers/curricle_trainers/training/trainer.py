"""All the state of a trial, and the step that moves it on."""

from collections.abc import Callable
from dataclasses import asdict
from statistics import fmean

import torch
from torch import Tensor

from curricle_datasets.core.errors import InputError
from curricle_datasets.files.stored import levels_of
from curricle_datasets.graders.base import GRADERS
from curricle_trainers import distributed
from curricle_trainers.curricula.base import CURRICULA, Sampler, SamplerInputs
from curricle_trainers.data.card_prompt import wording_of
from curricle_trainers.data.problems import ProblemSet, load_problems
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Interrupted
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training.evaluate import pass_rates
from curricle_trainers.training.learner import Learner
from curricle_trainers.training.objective import Objective, TrainingContext
from curricle_trainers.training.observations import level_metrics, sample_groups
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.normalize import objective_of
from curricle_trainers.trial.spec import TrialSpec


class Trainer:
    """Joins a trial's data, sampler, policy and objective, and gives out and restores their state."""

    def __init__(
        self,
        job: Job,
        policy: Policy,
        load_initial_model: Callable[[str], CausalLM],
        rollouts: RolloutManager,
        heartbeat: Heartbeat,
    ) -> None:
        """`load_initial_model(dtype)` returns a fresh copy of the trial's starting weights."""
        spec, config = job.spec, job.spec.config
        self._spec, self._store, self._heartbeat = spec, Store(job.folder), heartbeat
        self._data = load_problems(spec.dataset, "train", spec.prompt, job.runtime)
        self._levels = set(levels_of(self._data.problems))
        self._sampler = _make_sampler(spec, self._data, self._store)
        self._sampler_state = self._sampler.state_dict()
        """As of the last whole step. A step that is interrupted may already have drawn its batch."""
        self._actor = Learner(policy, config.train, config.train.lr)
        self._updates_before_step = 0
        self._any_rank_stops = distributed.Poll()
        self.sampled_groups: list[Record] = []
        """The sample of the last step's rollouts that the folder is to keep."""
        objective = objective_of(config)
        assert objective, "a trial that does not train has no steps"
        self._objective: Objective = objective.create(
            TrainingContext(spec, self._data, self._sampler, self._actor, rollouts, load_initial_model, self._beat)
        )

    def step(self, step: int) -> dict[str, float]:
        """Trains for one step, and returns its metrics. Raises Interrupted only before the state has changed."""
        self._updates_before_step = self._actor.updates
        schedule, result = self._spec.schedule, self._objective.step(step)
        metrics, self._sampler_state = result.metrics, self._sampler.state_dict()
        if step == 0:
            metrics |= {f"filtered/d{level:02}": count for level, count in self._data.dropped.items()}
        metrics |= {
            "lr": schedule.train.lr * schedule.lr_factor(step),
            "difficulty": fmean(self._data.problems[i].difficulty for i in result.indices),
            "tokens": sum(len(sample.prompt) + len(sample.response) for sample in result.samples),
        }
        group_size = self._spec.config.algorithm.group_size
        self.sampled_groups = sample_groups(result.rollouts, group_size, self._data.problems, step)
        return metrics | level_metrics(result, self._data.problems, self._levels)

    def checkpoint(self, weights_only: bool) -> tuple[checkpoints.Parts, Record]:
        """Returns the tensors and the scalars of a checkpoint of the present state. The tensors are not copies."""
        # The marker is read often, so a sampler's bytes go with the tensors, and only their sizes in it.
        blobs = {name: value for name, value in self._sampler_state.items() if isinstance(value, bytes)}
        tensors = {name: torch.frombuffer(bytearray(blob), dtype=torch.uint8) for name, blob in blobs.items()}
        scalars = self._objective.state_dict() | {k: v for k, v in self._sampler_state.items() if k not in blobs}
        scalars["sampler_bytes"] = {name: len(blob) for name, blob in blobs.items()}
        # Saving the weights as a model needs no more of the trial than these and its settings, and so no plugin.
        scalars |= {"trains_vision": self._spec.trains_vision, "wording": asdict(wording_of(self._data))}
        parts: dict[str, dict[str, Tensor]] = {WEIGHTS: dict(self._actor.network.trainable())}
        if not weights_only:
            parts[TRAINING] = self._training_tensors(tensors)
        return parts, scalars

    def restore(self, state: str) -> None:
        """Loads all of a checkpoint but the policy's weights, which the loop loads since evaluation needs them too."""
        sizes = (self._store.checkpoint(state) or {}).get("scalars", {}).get("sampler_bytes", {})
        tensors = {name: torch.zeros(size, dtype=torch.uint8) for name, size in sizes.items()}
        scalars = checkpoints.load(self._store, state, TRAINING, self._training_tensors(tensors))
        self._objective.load_state_dict(scalars)
        self._sampler.load_state_dict(scalars | {name: tensor.numpy().tobytes() for name, tensor in tensors.items()})
        self._sampler_state = self._sampler.state_dict()

    def _training_tensors(self, sampler: dict[str, Tensor]) -> dict[str, Tensor]:
        owners = {"actor_optimizer": self._actor.optimizer_state(), "sampler": sampler} | self._objective.tensors()
        return {f"{owner}.{name}": tensor for owner, tensors in owners.items() for name, tensor in tensors.items()}

    def _beat(self) -> None:
        """Shows progress. A step that has made its first update can no longer be dropped, so it is finished."""
        self._heartbeat.beats += 1
        if self._actor.updates == self._updates_before_step and self._any_rank_stops(self._heartbeat.stop):
            raise Interrupted


def _make_sampler(spec: TrialSpec, data: ProblemSet, store: Store) -> Sampler:
    config = spec.config
    inputs = SamplerInputs(
        data.problems,
        spec.schedule,
        config.curriculum,
        config.seed,
        whole_passes=bool(config.train.epochs),
        pass_rates=pass_rates(store, spec.history.origin, spec.probe) if spec.probe else None,
        reward_range=GRADERS[data.grader].reward_range,
    )
    if empty := {level for levels in spec.schedule.phase_levels for level in levels} - set(inputs.rows):
        raise InputError(
            f"dataset.filter or dataset.max_prompt_tokens leaves no training problem at level {min(empty)}"
        )
    curriculum = CURRICULA[config.curriculum.name]
    options = {} if curriculum.rule else curriculum.options.checked(config.curriculum.options)
    return curriculum.sampler(inputs, **options)
