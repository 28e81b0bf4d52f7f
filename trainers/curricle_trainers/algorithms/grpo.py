"""GRPO, Group Relative Policy Optimization (DeepSeekMath, arXiv 2402.03300).

    A = (R - mean(R)) / (std(R) + 1e-6)

R is a response's reward, and the mean and standard deviation are over the responses to its prompt.
"""

from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Trajectories
from curricle_trainers.algorithms.settings import AlgorithmConfig


def grpo(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
    """Returns each reward, standardised within its group."""
    advantages = batch.centred()
    if settings.normalize_std:
        advantages = advantages / (advantages.std(axis=1, ddof=1, keepdims=True) + 1e-6)
    return Advantages(batch.spread(advantages))


GRPO = AlgorithmSpec(grpo, used_settings=("normalize_std",), min_group_size=2)
ALGORITHMS.add("grpo", GRPO)
