"""GRPO: a response's reward, standardised within its group."""

from typing import TYPE_CHECKING

from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Trajectories

if TYPE_CHECKING:
    from curricle_trainers.algorithms.settings import AlgorithmConfig


def grpo(batch: Trajectories, settings: "AlgorithmConfig") -> Advantages:
    advantages = batch.centred()
    if settings.normalize_std:
        advantages = advantages / (advantages.std(axis=1, ddof=1, keepdims=True) + 1e-6)
    return Advantages(batch.spread(advantages))


ALGORITHMS.add("grpo", AlgorithmSpec(grpo, used_settings=("normalize_std",), min_group_size=2))
