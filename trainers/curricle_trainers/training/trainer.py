"""All the state of a trial, and the step that moves it on."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from statistics import fmean

import torch
from torch import Tensor

from curricle_datasets.graders.base import GRADERS
from curricle_trainers import distributed
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.curricula.levels import Sampler
from curricle_trainers.data.card_prompt import wording_of
from curricle_trainers.data.problems import load_problems
from curricle_trainers.engines.base import Completion
from curricle_trainers.models.loading import CausalLM
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Interrupted, TrainingError
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.evaluations import measures
from curricle_trainers.storage.store import TRAINING, WEIGHTS, Store
from curricle_trainers.training.evaluate import pass_rates
from curricle_trainers.training.learner import Learner, Sample
from curricle_trainers.training.rl import PolicyGradient
from curricle_trainers.training.sft import sft_update
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.normalize import is_rl


class Trainer:
    def __init__(
        self,
        job: Job,
        policy: Policy,
        origin: Callable[[str], CausalLM],
        generator: RolloutManager,
        heartbeat: Heartbeat,
    ) -> None:
        """`origin(dtype)` loads a fresh copy of the trial's starting weights."""
        spec, runtime, config = job.spec, job.runtime, job.spec.config
        self._spec, self._store, self._generator, self._heartbeat = spec, Store(job.folder), generator, heartbeat
        self._data = load_problems(spec.dataset, "train", spec.prompt, runtime)
        rates = pass_rates(self._store, spec.history.origin, spec.probe) if spec.probe else None
        self._sampler = Sampler(config, spec.schedule, self._data.problems, rates)
        self._actor = Learner(policy, config.train, config.train.lr)
        self._critic: Learner[Critic] | None = None
        if ALGORITHMS[config.algorithm.name].critic:
            model = origin(runtime.storage(config.lora))
            critic = Critic(model, runtime, config.lora, config.seed, spec.trains_vision)
            self._critic = Learner(critic.shard(), config.train, config.algorithm.critic_lr)
        reference = None
        if config.algorithm.kl_coef and not config.lora.rank:
            reference = (
                Policy(origin(runtime.precision), runtime, LoraSettings(), config.seed).requires_grad_(False).shard()
            )
        self._rl = PolicyGradient(config, self._actor, self._critic, reference, self._beat)
        self._updates_before_step = 0

    def step(self, step: int) -> dict[str, float]:
        """Raises Interrupted only while the state is still that of the step before."""
        self._updates_before_step = self._actor.updates
        schedule, data = self._spec.schedule, self._data
        indices, lr_factor = self._sampler.batch(step), schedule.lr_factor(step)
        if is_rl(self._spec.config):
            samples, metrics = self._reinforce(step, indices, lr_factor)
        else:
            samples = [Sample(data.prompts[i], data.targets[i]) for i in indices]
            metrics = sft_update(self._actor, samples, lr_factor, self._beat)
        if step == 0:
            metrics |= {f"filtered/d{level:02}": count for level, count in data.dropped.items()}
        return metrics | {
            "lr": schedule.train.lr * lr_factor,
            "difficulty": fmean(data.problems[i].difficulty for i in indices),
            "tokens": sum(len(sample.prompt) + len(sample.response) for sample in samples),
        }

    def _reinforce(self, step: int, indices: list[int], lr_factor: float) -> tuple[list[Sample], dict[str, float]]:
        spec, config, data = self._spec, self._spec.config, self._data
        samples_of = range(config.algorithm.group_size)
        wanted = [
            (index, ("train", config.seed, step, place, k)) for place, index in enumerate(indices) for k in samples_of
        ]
        state = spec.history.state(step)
        rollouts = self._generator.sample(state, data, wanted, config.rollout)
        samples = [
            Sample(data.prompts[r.problem], r.completion.tokens, {"engine": torch.tensor(r.completion.logprobs)})
            for r in rollouts
        ]
        scores, weight = [float(rollout.grade.reward) for rollout in rollouts], spec.schedule.negative_weight(step)
        if not torch.tensor(scores).isfinite().all():
            raise TrainingError(f"grader {data.grader} gave a reward that is NaN or infinite")
        entropy = self._entropy(samples, [rollout.completion for rollout in rollouts])
        metrics = self._rl.update(samples, scores, weight, lr_factor) | measures([r.row() for r in rollouts])
        metrics["reward"], metrics["capo_phase"] = fmean(scores), 2 if weight else 1
        metrics["entropy"] = entropy
        if CURRICULA[config.curriculum.name].order == "adaptive":
            metrics["target_difficulty"] = self._sampler.target
            low, high = GRADERS[data.grader].reward_range
            self._sampler.observe((metrics["reward"] - low) / (high - low))
        return samples, metrics

    def _entropy(self, samples: list[Sample], completions: list[Completion]) -> float:
        """Returns the mean entropy of the whole distribution after temperature, over every response token."""
        if self._spec.config.rollout.top_p == 1:  # tokens come from that distribution, so this is unbiased
            return -torch.cat([sample.columns["engine"] for sample in samples]).mean().item()
        reported = [entropy for completion in completions for entropy in completion.entropies]
        return fmean(reported) if reported else self._rl.entropy(samples)

    def save(self, state: str) -> None:
        parts: dict[str, Mapping[str, Tensor]] = {
            WEIGHTS: self._actor.network.trainable(),
            TRAINING: self._training_tensors(),
        }
        scalars = {"kl_coef": self._rl.kl_coef, "target": self._sampler.target}
        # Saving the weights as a model needs no more of the recipe than these and its settings, and so no plugin.
        usage = {"trains_vision": self._spec.trains_vision, "wording": asdict(wording_of(self._data))}
        checkpoints.save(self._store, state, parts, scalars | usage)

    def restore(self, state: str) -> None:
        """Loads all but the policy's weights, which a job that only evaluates needs too."""
        scalars = checkpoints.load(self._store, state, TRAINING, self._training_tensors())
        self._rl.kl_coef, self._sampler.target = scalars["kl_coef"], scalars["target"]

    def _training_tensors(self) -> dict[str, Tensor]:
        owners: dict[str, dict[str, Tensor]] = {"actor_optimizer": self._actor.optimizer_state()}
        if self._critic:
            owners |= {
                "critic": dict(self._critic.network.trainable()),
                "critic_optimizer": self._critic.optimizer_state(),
            }
        return {f"{owner}.{name}": tensor for owner, tensors in owners.items() for name, tensor in tensors.items()}

    def _beat(self) -> None:
        self._heartbeat.beats += 1
        if self._actor.updates == self._updates_before_step and distributed.any_rank(self._heartbeat.stop):
            raise Interrupted
