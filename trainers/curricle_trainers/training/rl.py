"""The objective of reinforcement learning: sample responses, grade them, and follow the policy gradient."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.curricula.base import Feedback
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.rollout.manager import Rollout
from curricle_trainers.runtime import TrainingError
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.measures import measures
from curricle_trainers.training.learner import Learner, Sample
from curricle_trainers.training.objective import Objective, StepResult, TrainingContext
from curricle_trainers.training.policy_gradient import PolicyGradient


class ReinforcementLearning(Objective):
    """Trains on the policy's own responses. It owns the critic and the reference, where the settings need them."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        config, runtime = context.spec.config, context.actor.network.runtime
        self._critic: Learner[Critic] | None = None
        if ALGORITHMS[config.algorithm.name].critic:
            model = context.load_initial_model(runtime.storage(config.lora))
            critic = Critic(model, runtime, config.lora, config.seed, context.spec.trains_vision)
            self._critic = Learner(critic.shard(), config.train, config.algorithm.critic_lr)
        reference = None
        if config.algorithm.kl_coef and not config.lora.rank:
            model = context.load_initial_model(runtime.precision)
            reference = Policy(model, runtime, LoraSettings(), config.seed).requires_grad_(False).shard()
        self._gradient = PolicyGradient(config, context.actor, self._critic, reference, context.heartbeat)

    def step(self, step: int) -> StepResult:
        context, schedule = self.context, self.context.spec.schedule
        indices = context.sampler.batch(step)
        rollouts = self._roll_out(step, indices)
        samples = [self._sample(rollout) for rollout in rollouts]
        rewards = [float(rollout.grade.reward) for rollout in rollouts]
        entropy = self._entropy(samples, rollouts)

        negative_weight = schedule.negative_weight(step)
        metrics = self._gradient.update(samples, rewards, negative_weight, schedule.lr_factor(step))

        metrics |= measures([rollout.row() for rollout in rollouts])
        metrics |= {"reward": fmean(rewards), "capo_phase": 2 if negative_weight else 1, "entropy": entropy}
        correct = np.array([bool(rollout.grade.correct) for rollout in rollouts]).reshape(len(indices), -1)
        metrics |= context.sampler.observe(Feedback(step, indices, np.reshape(rewards, correct.shape), correct))
        return StepResult(indices, samples, metrics)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        if not self._critic:
            return {}
        return {"critic": dict(self._critic.network.trainable()), "critic_optimizer": self._critic.optimizer_state()}

    def state_dict(self) -> Record:
        return {"kl_coef": self._gradient.kl_coef}

    def load_state_dict(self, state: Record) -> None:
        self._gradient.kl_coef = state["kl_coef"]

    def _roll_out(self, step: int, indices: list[int]) -> list[Rollout]:
        """Returns a group of graded responses to each problem, in order."""
        spec, data = self.context.spec, self.context.data
        requests = [
            (index, ("train", spec.config.seed, step, place, sample))
            for place, index in enumerate(indices)
            for sample in range(spec.config.algorithm.group_size)
        ]
        rollouts = self.context.rollouts.sample(spec.history.state(step), data, requests, spec.config.rollout)
        if not torch.tensor([float(rollout.grade.reward) for rollout in rollouts]).isfinite().all():
            raise TrainingError(f"grader {data.grader} gave a reward that is NaN or infinite")
        return rollouts

    def _sample(self, rollout: Rollout) -> Sample:
        columns = {"rollout_logprobs": torch.tensor(rollout.completion.logprobs)}
        return Sample(self.context.data.prompts[rollout.problem], rollout.completion.tokens, columns)

    def _entropy(self, samples: list[Sample], rollouts: list[Rollout]) -> float:
        """Returns the mean entropy of the whole distribution after temperature, over every response token."""
        if self.context.spec.config.rollout.top_p == 1:  # tokens come from that distribution, so this is unbiased
            return -torch.cat([sample.columns["rollout_logprobs"] for sample in samples]).mean().item()
        reported = [entropy for rollout in rollouts for entropy in rollout.completion.entropies]
        return fmean(reported) if reported else self._gradient.entropy(samples)
