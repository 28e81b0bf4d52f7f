"""What an advantage estimator sees, and the registry of algorithms. B is responses, T is tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.registry import Registry

if TYPE_CHECKING:
    from curricle_trainers.algorithms.settings import AlgorithmConfig

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Trajectories:
    """A whole rollout batch, padded on the right. The responses to one prompt are adjacent."""

    rewards: Array
    """[B, T]: the score on the last token, less any KL penalty on each."""
    mask: Array
    """[B, T]: 1 on response tokens."""
    group_size: int
    values: Array | None = None
    """[B, T]: the critic's, where there is one."""

    def centred(self) -> Array:
        """[prompts, group_size]: each response's total reward less the mean of its group."""
        totals = self.rewards.sum(axis=1).reshape(-1, self.group_size)
        # The mean of equal numbers can be off by a bit, which CAPO would read as a negative advantage.
        totals = totals - totals[:, :1]
        return totals - totals.mean(axis=1, keepdims=True)

    def spread(self, advantages: Array) -> Array:
        """One value a response -> [B, T]."""
        return advantages.reshape(-1, 1) * self.mask


@dataclass(frozen=True)
class Advantages:
    advantages: Array
    """[B, T]"""
    returns: Array | None = None
    """[B, T]: the critic's targets."""


@dataclass(frozen=True)
class AlgorithmSpec:
    estimator: Callable[[Trajectories, "AlgorithmConfig"], Advantages] | None = None
    """None for a method that is not RL."""
    used_settings: tuple[str, ...] = ()
    """Those of ESTIMATOR_SETTINGS that have an effect."""
    min_group_size: int = 1
    critic: bool = False


ESTIMATOR_SETTINGS = ("normalize_std", "gamma", "lam", "value_clip", "critic_lr")
ALGORITHMS: Registry[AlgorithmSpec] = Registry("algorithm")
ALGORITHMS.add("zero_shot", AlgorithmSpec())
ALGORITHMS.add("sft", AlgorithmSpec())


def whiten(values: Array, mask: Array) -> Array:
    """[B, T] -> [B, T], with mean 0 and variance 1 over all the batch's tokens."""
    tokens = values[mask > 0]
    variance = tokens.var(ddof=1) if tokens.size > 1 else 0.0
    return (values - tokens.mean()) / np.sqrt(variance + 1e-8) * mask


def discounted_sums(values: Array, discount: float) -> Array:
    """[B, T] -> [B, T]: each token's value plus the discounted sum of those after it."""
    sums = values.copy()
    for t in reversed(range(values.shape[1] - 1)):
        sums[:, t] += discount * sums[:, t + 1]
    return sums
