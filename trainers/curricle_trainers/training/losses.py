"""The terms beside a policy loss, as pure functions of tensors of one shape. Conventions follow verl."""

from collections.abc import Sequence

import torch
from torch import Tensor

from curricle_trainers.algorithms.base import response_sums
from curricle_trainers.algorithms.settings import Aggregation, AlgorithmConfig


def kl(logprobs: Tensor, reference: Tensor, estimator: str) -> Tensor:
    """Returns an estimate of KL(policy, reference). With a `+`, it keeps its value and takes k2's gradient."""
    d = logprobs - reference
    if estimator.endswith("+"):
        k2 = kl(logprobs, reference, "k2")
        return kl(logprobs, reference, estimator[:-1]).detach() + k2 - k2.detach()
    if estimator == "k3":
        d = d.clamp(-20, 20)
        return (torch.expm1(-d) + d).clamp(-10, 10)
    return {"k1": d, "abs": d.abs(), "k2": d.square() / 2}[estimator]


def value_loss(values: Tensor, old: Tensor, returns: Tensor, clip: float) -> Tensor:
    """Returns PPO's clipped squared error of each value."""
    clipped = values.clamp(old - clip, old + clip)
    return torch.maximum((values - returns).square(), (clipped - returns).square()) / 2


def truncated_is_weights(trainer: Tensor, engine: Tensor, lengths: Sequence[int], settings: AlgorithmConfig) -> Tensor:
    """Returns capped importance weights, [sum(lengths)], given the trainer's and the engine's log-probs."""
    gap = trainer - engine
    if settings.mismatch == "sequence":
        gap, _ = response_sums(gap, lengths)
    return gap.clamp(-20, 20).exp().clamp(max=settings.mismatch_cap)


def token_weights(lengths: Sequence[int], mode: Aggregation, max_tokens: int) -> list[float]:
    """Returns the weight of each response's tokens in the loss of a mini-batch with these lengths.

    The loss is then a plain weighted sum, which no split into micro-batches or ranks can change.
    """
    if not lengths:
        return []
    if mode == "seq-mean-token-mean":
        return [1 / (len(lengths) * length) for length in lengths]
    divisor = {
        "token-mean": sum(lengths),
        "token-sum": 1,
        "seq-mean-token-sum": len(lengths),
        "seq-mean-token-sum-norm": len(lengths) * max_tokens,
    }[mode]
    return [1 / divisor] * len(lengths)
