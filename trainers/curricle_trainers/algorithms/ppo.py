"""PPO: generalised advantage estimation from a critic, whitened over the batch."""

from typing import TYPE_CHECKING

import numpy as np

from curricle_trainers.algorithms.base import (
    ALGORITHMS,
    Advantages,
    AlgorithmSpec,
    Trajectories,
    discounted_sums,
    whiten,
)

if TYPE_CHECKING:
    from curricle_trainers.algorithms.settings import AlgorithmConfig


def gae(batch: Trajectories, settings: "AlgorithmConfig") -> Advantages:
    assert batch.values is not None
    values = batch.values * batch.mask
    next_values = np.pad(values[:, 1:], ((0, 0), (0, 1)))
    errors = batch.rewards + settings.gamma * next_values - values
    advantages = discounted_sums(errors, settings.gamma * settings.lam)
    return Advantages(whiten(advantages, batch.mask), returns=advantages + values)


ALGORITHMS.add("ppo", AlgorithmSpec(gae, used_settings=("gamma", "lam", "value_clip", "critic_lr"), critic=True))
