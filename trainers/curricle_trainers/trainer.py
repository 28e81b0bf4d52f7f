"""All the state of a trial, and the step that moves it on."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from statistics import fmean

import torch
from torch import Tensor

from curricle_datasets.grader import GRADERS
from curricle_trainers import checkpoints, ranks
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.completions import measures
from curricle_trainers.curricula import CURRICULA
from curricle_trainers.data import load_problems
from curricle_trainers.effective import is_rl
from curricle_trainers.evaluation import pass_rates
from curricle_trainers.job import Interrupted, Job, Pulse, TrainingError
from curricle_trainers.learner import Learner, Sample
from curricle_trainers.model import CausalLM
from curricle_trainers.network import Critic, Policy
from curricle_trainers.rl import Reinforcement
from curricle_trainers.rollout.engine import Completion
from curricle_trainers.rollout.generator import Generator
from curricle_trainers.samplers import Sampler
from curricle_trainers.settings import Lora
from curricle_trainers.sft import sft_update
from curricle_trainers.store import TRAINING, WEIGHTS, Store
from curricle_trainers.wording import wording_of


class Trainer:
    def __init__(
        self, job: Job, policy: Policy, origin: Callable[[str], CausalLM], generator: Generator, pulse: Pulse
    ) -> None:
        """`origin(dtype)` loads a fresh copy of the trial's starting weights."""
        recipe, runtime, config = job.recipe, job.runtime, job.recipe.config
        self._recipe, self._store, self._generator, self._pulse = recipe, Store(job.folder), generator, pulse
        self._data = load_problems(recipe.dataset, "train", recipe.prompt, runtime)
        rates = pass_rates(self._store, recipe.history.origin, recipe.probe) if recipe.probe else None
        self._sampler = Sampler(config, recipe.schedule, self._data.problems, rates)
        self._actor = Learner(policy, config.train, config.train.lr)
        self._critic: Learner[Critic] | None = None
        if ALGORITHMS[config.algorithm.name].critic:
            model = origin(runtime.storage(config.lora))
            critic = Critic(model, runtime, config.lora, config.seed, recipe.trains_vision)
            self._critic = Learner(critic.place(), config.train, config.algorithm.critic_lr)
        reference = None
        if config.algorithm.kl_coef and not config.lora.rank:
            reference = Policy(origin(runtime.precision), runtime, Lora(), config.seed).requires_grad_(False).place()
        self._rl = Reinforcement(config, self._actor, self._critic, reference, self._beat)
        self._updates_before_step = 0

    def step(self, step: int) -> dict[str, float]:
        """Raises Interrupted only while the state is still that of the step before."""
        self._updates_before_step = self._actor.updates
        schedule, data = self._recipe.schedule, self._data
        indices, lr_factor = self._sampler.batch(step), schedule.lr_factor(step)
        if is_rl(self._recipe.config):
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
        recipe, config, data = self._recipe, self._recipe.config, self._data
        samples_of = range(config.algorithm.group_size)
        wanted = [
            (index, ("train", config.seed, step, place, k)) for place, index in enumerate(indices) for k in samples_of
        ]
        state = recipe.history.state(step)
        rollouts = self._generator.sample(state, data, wanted, config.rollout)
        samples = [
            Sample(data.prompts[r.problem], r.completion.tokens, {"engine": torch.tensor(r.completion.logprobs)})
            for r in rollouts
        ]
        scores, weight = [float(rollout.grade.reward) for rollout in rollouts], recipe.schedule.negative_weight(step)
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
        if self._recipe.config.rollout.top_p == 1:  # tokens come from that distribution, so this is unbiased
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
        usage = {"trains_vision": self._recipe.trains_vision, "wording": asdict(wording_of(self._data))}
        checkpoints.save(self._store, state, parts, scalars | usage)

    def restore(self, state: str) -> None:
        """Loads all but the policy's weights, which a job that only evaluates needs too."""
        scalars = checkpoints.load(self._store, state, TRAINING, self._training_tensors())
        self._rl.kl_coef, self._sampler.target = scalars["kl_coef"], scalars["target"]

    def _training_tensors(self) -> dict[str, Tensor]:
        owners: dict[str, dict[str, Tensor]] = {"actor_optimizer": self._actor.moments()}
        if self._critic:
            owners |= {
                "critic": dict(self._critic.network.trainable()),
                "critic_optimizer": self._critic.moments(),
            }
        return {f"{owner}.{name}": tensor for owner, tensors in owners.items() for name, tensor in tensors.items()}

    def _beat(self) -> None:
        self._pulse.beats += 1
        if self._actor.updates == self._updates_before_step and ranks.anyone(self._pulse.stop):
            raise Interrupted
