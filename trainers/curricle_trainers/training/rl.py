"""The objective of reinforcement learning: sample responses, grade them, and follow the policy gradient."""

from statistics import fmean, pstdev

import numpy as np
import torch
from torch import Tensor

from curricle_datasets.graders.base import GRADERS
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
from curricle_trainers.training.shaping import is_correct, shaped_reward

Group = list[Rollout]
"""The responses to one prompt."""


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
        context, settings, schedule = self.context, self.context.spec.config.algorithm, self.context.spec.schedule
        groups, kept = self._collect(step)
        context.rollouts.sleep()  # the first pass may be the critic's or the reference's
        drawn = [rollout for group in groups for rollout in group]
        chosen = [rollout for group in kept for rollout in group]
        samples = [self._sample(rollout) for rollout in chosen]
        entropy, measured = self._engine_entropy(drawn), []
        if entropy is None:
            trained = set(map(id, chosen))
            measured = samples + [self._sample(rollout) for rollout in drawn if id(rollout) not in trained]
        metrics = measures([rollout.row() for rollout in drawn]) | {"entropy": entropy or 0.0}
        metrics |= _reward_metrics(groups)

        lowest, max_tokens = GRADERS[context.data.grader].reward_range[0], context.spec.config.rollout.max_tokens
        rewards = [shaped_reward(rollout, settings, lowest, max_tokens) for rollout in chosen]
        correct = [is_correct(rollout, settings) for rollout in chosen]
        negative_weight = schedule.negative_weight(step)
        if samples:
            lr_factor = schedule.lr_factor(step)
            metrics |= self._gradient.update(samples, rewards, correct, negative_weight, lr_factor, measured)
        else:
            metrics |= {"loss": 0.0, "grad_norm": 0.0, "trained_share": 0.0}
            if measured:
                metrics["entropy"] = self._gradient.entropy(measured)

        metrics["capo_phase"] = 2 if negative_weight else 1
        if settings.dynamic_sampling:
            metrics |= {"sampled_prompts": len(groups), "kept_prompts": len(kept)}
        if rewards and (settings.overlong_buffer or settings.fail_truncated):
            metrics["shaped_reward"] = fmean(rewards)
        metrics |= context.sampler.observe(self._feedback(step, groups))
        return StepResult([group[0].problem for group in kept or groups], samples, metrics, drawn)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        if not self._critic:
            return {}
        return {"critic": dict(self._critic.network.trainable()), "critic_optimizer": self._critic.optimizer_state()}

    def state_dict(self) -> Record:
        return {"kl_coef": self._gradient.kl_coef}

    def load_state_dict(self, state: Record) -> None:
        self._gradient.kl_coef = state["kl_coef"]

    def _collect(self, step: int) -> tuple[list[Group], list[Group]]:
        """Returns all the groups sampled in a step, and those to train on. Only dynamic sampling makes them differ."""
        settings = self.context.spec.config.algorithm
        groups = self._roll_out(step, 0)
        if not settings.dynamic_sampling:
            return groups, groups
        size, kept = len(groups), list(filter(self._is_mixed, groups))
        for round in range(1, settings.max_sampling_rounds):
            if len(kept) >= size:
                break
            more = self._roll_out(step, round)
            groups += more
            kept += filter(self._is_mixed, more)
        if len(kept) < size and settings.short_batch == "fail":
            accuracy = fmean(rollout.grade.correct for group in groups for rollout in group)
            raise TrainingError(
                f"dynamic sampling found only {len(kept)} of {size} prompts with both right and wrong responses at "
                f"step {step + 1}, among {len(groups)} with an accuracy of {accuracy:.1%}. Raise "
                "algorithm.max_sampling_rounds or algorithm.group_size, or set algorithm.short_batch to train"
            )
        return groups, kept[:size]

    def _is_mixed(self, group: Group) -> bool:
        """Returns whether a group has both right and wrong responses. As in DAPO's code, a group of one stays."""
        settings = self.context.spec.config.algorithm
        return len(group) == 1 or len({is_correct(rollout, settings) for rollout in group}) > 1

    def _roll_out(self, step: int, round: int) -> list[Group]:
        """Returns a group of graded responses to each problem of a batch."""
        spec, data, indices = self.context.spec, self.context.data, self.context.batch(step, round)
        size = spec.config.algorithm.group_size
        requests = [
            (index, ("train", spec.config.seed, step, place, sample))
            for place, index in enumerate(indices, start=round * len(indices))
            for sample in range(size)
        ]
        rollouts = self.context.rollouts.sample(spec.history.state(step), data, requests, spec.config.rollout)
        if not torch.tensor([float(rollout.grade.reward) for rollout in rollouts]).isfinite().all():
            raise TrainingError(f"grader {data.grader} gave a reward that is NaN or infinite")
        return [rollouts[start : start + size] for start in range(0, len(rollouts), size)]

    def _feedback(self, step: int, groups: list[Group]) -> Feedback:
        indices = [group[0].problem for group in groups]
        return Feedback(
            step,
            indices,
            [self.context.data.problems[index] for index in indices],
            np.array([[float(rollout.grade.reward) for rollout in group] for group in groups]),
            np.array([[bool(rollout.grade.correct) for rollout in group] for group in groups]),
        )

    def _sample(self, rollout: Rollout) -> Sample:
        columns = {"rollout_logprobs": torch.from_numpy(np.array(rollout.completion.logprobs, np.float32))}
        return Sample(self.context.data.prompts[rollout.problem], rollout.completion.tokens, columns)

    def _engine_entropy(self, rollouts: list[Rollout]) -> float | None:
        """Returns the mean entropy of the whole distribution after temperature, or None if the engine cannot tell."""
        if self.context.spec.config.rollout.top_p == 1:  # tokens come from that distribution, so this is unbiased
            logprobs = np.concatenate([rollout.completion.logprobs for rollout in rollouts], dtype=np.float32)
            return -torch.from_numpy(logprobs).mean().item()
        reported = np.concatenate([rollout.completion.entropies for rollout in rollouts], dtype=np.float64)
        return float(reported.mean()) if len(reported) else None


def _reward_metrics(groups: list[Group]) -> dict[str, float]:
    """Returns the mean and spread of the grader's rewards, and the fraction of groups in which all are equal."""
    by_group = [[float(rollout.grade.reward) for rollout in group] for group in groups]
    rewards = [reward for group in by_group for reward in group]
    metrics = {"reward": fmean(rewards), "reward_std": pstdev(rewards)}
    if len(groups[0]) > 1:
        metrics["uniform_group_share"] = fmean(len(set(group)) == 1 for group in by_group)
    return metrics
