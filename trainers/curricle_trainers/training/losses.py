"""Per-token losses, as pure functions of tensors of one shape. Conventions follow verl."""

from collections.abc import Sequence

import torch
from torch import Tensor

from curricle_trainers.algorithms.settings import Aggregation, AlgorithmConfig


def ratio(new: Tensor, old: Tensor) -> Tensor:
    return (new - old).clamp(-20, 20).exp()


def ppo_clip_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, settings: AlgorithmConfig
) -> tuple[Tensor, Tensor]:
    """PPO's clipped loss with the dual clip, and where the first clip was in force."""
    rho = ratio(logprobs, old)
    plain = -advantages * rho
    clipped = -advantages * rho.clamp(1 - settings.clip, 1 + (settings.clip_high or settings.clip))
    loss = torch.where(clipped > plain, clipped, plain)
    if settings.dual_clip:
        loss = torch.where(advantages < 0, torch.minimum(loss, -advantages * settings.dual_clip), loss)
    return loss, clipped > plain


def kl(logprobs: Tensor, reference: Tensor, estimator: str) -> Tensor:
    """An estimate of KL(policy, reference). With a `+`, it keeps its value and takes k2's gradient."""
    d = logprobs - reference
    if estimator.endswith("+"):
        k2 = kl(logprobs, reference, "k2")
        return kl(logprobs, reference, estimator[:-1]).detach() + k2 - k2.detach()
    if estimator == "k3":
        d = d.clamp(-20, 20)
        return (torch.expm1(-d) + d).clamp(-10, 10)
    return {"k1": d, "abs": d.abs(), "k2": d.square() / 2}[estimator]


def value_loss(values: Tensor, old: Tensor, returns: Tensor, clip: float) -> Tensor:
    clipped = values.clamp(old - clip, old + clip)
    return torch.maximum((values - returns).square(), (clipped - returns).square()) / 2


def truncated_is_weights(trainer: Tensor, engine: Tensor, lengths: Sequence[int], settings: AlgorithmConfig) -> Tensor:
    """Capped importance weights for tokens that the engine drew and the trainer scores: [sum(lengths)]."""
    gap = trainer - engine
    if settings.mismatch == "sequence":
        gap = torch.cat([part.sum().expand(len(part)) for part in gap.split(list(lengths))])
    return gap.clamp(-20, 20).exp().clamp(max=settings.mismatch_cap)


def token_weights(lengths: Sequence[int], mode: Aggregation, max_tokens: int) -> list[float]:
    """The weight of each response's tokens in the loss of a mini-batch with these lengths.

    The loss is then a plain weighted sum, which no split into micro-batches or ranks can change.
    """
    if mode == "seq-mean-token-mean":
        return [1 / (len(lengths) * length) for length in lengths]
    divisor = {
        "token-mean": sum(lengths),
        "token-sum": 1,
        "seq-mean-token-sum": len(lengths),
        "seq-mean-token-sum-norm": len(lengths) * max_tokens,
    }[mode]
    return [1 / divisor] * len(lengths)
