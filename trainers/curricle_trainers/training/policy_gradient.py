"""The updates of a step of RL: from responses and their rewards to advantages, CAPO's mask and gradients."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES, Array, LossInputs, Trajectories
from curricle_trainers.algorithms.capo import capo_mask
from curricle_trainers.algorithms.settings import KL_ESTIMATORS
from curricle_trainers.models.logprobs import PolicyOutput
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.settings import TrialConfig
from curricle_trainers.training import losses
from curricle_trainers.training.learner import Learner, MicroBatch, Sample, forward_only
from curricle_trainers.training.offload import HostedWeights


class PolicyGradient:
    """Updates the actor, and any critic, on a step's samples.

    Samples arrive in groups, with the column `rollout_logprobs`: the engine's log-probs of their tokens. This adds:

        advantages, loss_mask           the estimator's advantages, and CAPO's factor on each token's loss
        loss_weight                     the token's weight in its mini-batch's loss, by `algorithm.aggregation`
        old_logprobs, top_p_logprobs    the policy's before any update, plain and within the top-p nucleus
        ref_logprobs                    the reference's, for KL
        values, returns                 the critic's values and targets
        entropy                         the policy's before any update, until its mean is taken
    """

    def __init__(
        self,
        config: TrialConfig,
        actor: Learner[Policy],
        critic: Learner[Critic] | None,
        reference: Policy | None,
        heartbeat: Callable[[], None],
    ) -> None:
        """With LoRA there is no `reference`: it is the policy without its adapter."""
        self._config, self._settings = config, config.algorithm
        self._actor, self._critic, self._reference, self._heartbeat = actor, critic, reference, heartbeat
        self._reference_on_device: Callable[[], AbstractContextManager[None]] = nullcontext
        if reference and "reference" in reference.runtime.offload:
            self._reference_on_device = HostedWeights(reference).on_device
        self._kl_in = self._settings.kl_in if self._settings.kl_coef else None
        self._kl_estimator = self._settings.kl_estimator or KL_ESTIMATORS[self._settings.kl_in]
        self._loss = POLICY_LOSSES[self._settings.loss]
        self._measures_entropy = False
        self.kl_coef = self._settings.kl_coef

    def update(
        self,
        samples: list[Sample],
        scores: Sequence[float],
        correct: Sequence[bool],
        negative_weight: float,
        lr_factor: float,
        measured: Sequence[Sample] = (),
    ) -> dict[str, float]:
        """Makes all the step's updates, and returns their metrics. Each sample has a reward and a verdict.

        `measured` is empty, or has the samples and any others. The metrics then have its `entropy` before the updates,
        for which only the samples that no other pass reads cost a pass.
        """
        settings, self._measures_entropy = self._settings, bool(measured)
        if self._kl_in == "reward":
            self._compute_ref_logprobs(samples)
            self._compute_old_logprobs(samples)
        metrics = self._compute_advantages(samples, scores, correct, negative_weight)
        useful = [sample for sample in samples if self._has_gradient(sample)]
        if self._kl_in == "loss":
            self._compute_ref_logprobs(useful)
        if self._kl_in != "reward" and settings.mini_batches * settings.passes > 1:
            self._compute_old_logprobs(useful)  # with one update, the old policy is the one being differentiated
        on_policy = {id(sample) for sample in useful if "old_logprobs" not in sample.columns}
        others = [sample for sample in measured if id(sample) not in on_policy]
        entropy_of_others = self.entropy(others) if others else 0.0

        history = defaultdict(list)
        for mini_batch in self._mini_batches(samples) * settings.passes:
            for name, value in self._update_mini_batch(mini_batch, lr_factor).items():
                history[name].append(value)
        metrics |= {name: fmean(values) for name, values in history.items()}
        if measured:
            share = sum(len(s.response) for s in others) / sum(len(s.response) for s in measured)
            metrics["entropy"] = share * entropy_of_others + (1 - share) * metrics.get("entropy", 0.0)
        if self._kl_in:
            metrics["kl_coef"] = self.kl_coef
        if self._kl_in == "reward" and settings.kl_target:
            # The adaptive controller of Ziegler et al. (arXiv 1909.08593).
            error = min(0.2, max(-0.2, metrics["kl"] / settings.kl_target - 1))
            self.kl_coef *= 1 + min(0.5, max(-0.5, error * len(samples) / settings.kl_horizon))
        return metrics | {"trained_share": len(useful) / len(samples)}

    def entropy(self, samples: list[Sample]) -> float:
        """Returns the policy's mean entropy over the response tokens, with a forward pass for samples that lack it."""
        policy = self._actor.network

        def columns(batch: MicroBatch) -> dict[str, Tensor]:
            return {"entropy": self._score(policy, batch, entropy=True).entropy}

        forward_only(policy, [s for s in samples if "entropy" not in s.columns], columns, self._heartbeat)
        return torch.cat([sample.columns.pop("entropy") for sample in samples]).mean().item()

    def _compute_advantages(
        self, samples: list[Sample], scores: Sequence[float], correct: Sequence[bool], negative_weight: float
    ) -> dict[str, float]:
        """Adds the columns `advantages` and `loss_mask`, and for a critic `values` and `returns`."""
        metrics = {}
        lengths = np.array([len(sample.response) for sample in samples])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.float64)
        rewards = np.zeros_like(mask)
        rewards[np.arange(len(samples)), lengths - 1] = scores
        if self._kl_in == "reward":
            kl = losses.kl(
                _padded(samples, "old_logprobs"), _padded(samples, "ref_logprobs"), self._kl_estimator
            ).numpy()
            rewards -= self.kl_coef * kl
            metrics["kl"] = float((kl.sum(axis=1) / lengths).mean())
        values = None
        if self._critic:
            critic = self._critic.network
            forward_only(critic, samples, lambda batch: {"values": critic(*batch.tokens)}, self._heartbeat)
            values = _padded(samples, "values").numpy()
        estimator = ALGORITHMS[self._settings.name].estimator
        assert estimator
        estimate = estimator(
            Trajectories(rewards, mask, self._settings.group_size, values, np.array(correct)), self._settings
        )
        keep = capo_mask(estimate.advantages, mask, negative_weight, self._config.capo.mask == "token")
        for name, column in (
            ("advantages", estimate.advantages),
            ("returns", estimate.returns),
            ("loss_mask", keep),
        ):
            if column is not None:
                _unpad(samples, name, column)
        if estimate.kept is not None:
            for sample, kept in zip(samples, estimate.kept, strict=True):
                sample.counts = bool(kept)
        return metrics | {"capo_kept_share": float((keep.sum(axis=1) / lengths).mean())}

    def _has_gradient(self, sample: Sample) -> bool:
        """Returns whether a sample can move the policy. The others skip it, but stay in the loss's denominator."""
        factors = sample.columns["loss_mask"]
        if self._loss.scales_with_advantage and self._kl_in != "loss" and not self._settings.entropy_coef:
            factors = factors * sample.columns["advantages"]
        return sample.counts and bool(factors.any())

    def _mini_batches(self, samples: list[Sample]) -> list[list[Sample]]:
        """Returns the samples cut into mini-batches of whole groups, in order."""
        size = self._settings.group_size
        parts = np.array_split(np.arange(len(samples) // size), self._settings.mini_batches)
        batches = [samples[part[0] * size : (part[-1] + 1) * size] for part in parts if len(part)]
        return [[sample for sample in batch if sample.counts] for batch in batches]

    def _update_mini_batch(self, samples: list[Sample], lr_factor: float) -> dict[str, float]:
        lengths = [len(sample.response) for sample in samples]
        weights = losses.token_weights(lengths, self._settings.aggregation, self._config.rollout.max_tokens)
        for sample, length, weight in zip(samples, lengths, weights, strict=True):
            sample.columns["loss_weight"] = torch.full((length,), weight)
        useful = [sample for sample in samples if self._has_gradient(sample)]
        sums = self._actor.backward(useful, self._policy_loss, self._heartbeat)
        loss, tokens = sums.pop("loss", 0.0), sum(len(sample.response) for sample in useful)
        metrics = {name: total / tokens for name, total in sums.items()}
        metrics |= {"loss": loss, "grad_norm": self._actor.update(loss, lr_factor)}
        if self._critic:
            loss = self._critic.backward(samples, self._value_loss, self._heartbeat)["loss"]
            metrics |= {"value_loss": loss, "critic_grad_norm": self._critic.update(loss, lr_factor)}
        return metrics

    def _policy_loss(self, batch: MicroBatch) -> dict[str, Tensor]:
        """Returns the micro-batch's part of the loss, and sums of metrics over its tokens."""
        settings, on_policy = self._settings, "old_logprobs" not in batch
        measures = on_policy and self._measures_entropy
        new = self._score(self._actor.network, batch, top_p=on_policy, entropy=measures or bool(settings.entropy_coef))
        old_logprobs = new.logprobs.detach() if on_policy else batch["old_logprobs"]
        top_p_logprobs = new.top_p_logprobs if on_policy else batch["top_p_logprobs"]
        inputs = LossInputs(new.logprobs, old_logprobs, batch["advantages"], batch.lengths)
        loss, clipped = self._loss.compute(inputs, settings)
        sums = {"clip_share": clipped.sum(), "logprob_gap": (top_p_logprobs - batch["rollout_logprobs"]).abs().sum()}
        if settings.mismatch != "none":
            loss = loss * losses.truncated_is_weights(
                top_p_logprobs, batch["rollout_logprobs"], batch.lengths, settings
            )
        if self._kl_in == "loss":
            kl = losses.kl(new.logprobs, batch["ref_logprobs"], self._kl_estimator)
            loss = loss + self.kl_coef * kl
            sums["kl"] = kl.sum()
        if measures:
            sums["entropy"] = new.entropy.detach().sum()
        if settings.entropy_coef:
            loss = loss - settings.entropy_coef * new.entropy
        return sums | {"loss": (loss * batch["loss_mask"] * batch["loss_weight"]).sum()}

    def _value_loss(self, batch: MicroBatch) -> dict[str, Tensor]:
        assert self._critic
        values = self._critic.network(*batch.tokens)
        loss = losses.value_loss(values, batch["values"], batch["returns"], self._settings.value_clip)
        return {"loss": (loss * batch["loss_weight"]).sum()}

    def _score(self, policy: Policy, batch: MicroBatch, top_p: bool = False, entropy: bool = False) -> PolicyOutput:
        rollout = self._config.rollout
        return policy(*batch.tokens, rollout.temperature, rollout.top_p if top_p else 1.0, entropy)

    def _compute_old_logprobs(self, samples: list[Sample]) -> None:
        def columns(batch: MicroBatch) -> dict[str, Tensor]:
            scores = self._score(self._actor.network, batch, top_p=True, entropy=self._measures_entropy)
            entropy = {"entropy": scores.entropy} if self._measures_entropy else {}
            return {"old_logprobs": scores.logprobs, "top_p_logprobs": scores.top_p_logprobs} | entropy

        forward_only(self._actor.network, samples, columns, self._heartbeat)

    def _compute_ref_logprobs(self, samples: list[Sample]) -> None:
        policy = self._reference or self._actor.network

        def columns(batch: MicroBatch) -> dict[str, Tensor]:
            return {"ref_logprobs": self._score(policy, batch).logprobs}

        policy.scale_adapter(0)
        try:
            with self._reference_on_device():
                forward_only(policy, samples, columns, self._heartbeat)
        finally:
            policy.scale_adapter(1)


def _padded(samples: list[Sample], name: str) -> Tensor:
    return pad_sequence([sample.columns[name] for sample in samples], batch_first=True).double()


def _unpad(samples: list[Sample], name: str, column: Array) -> None:
    for sample, row in zip(samples, torch.tensor(column, dtype=torch.float32), strict=True):
        sample.columns[name] = row[: len(sample.response)]
