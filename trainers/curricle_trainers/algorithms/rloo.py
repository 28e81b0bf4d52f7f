"""RLOO, REINFORCE Leave-One-Out (Ahmadian et al., arXiv 2402.14740).

A = R - the mean reward of the other responses to the same prompt
"""

from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Trajectories
from curricle_trainers.algorithms.settings import AlgorithmConfig


def rloo(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
    """Returns each reward less the mean of its group's others."""
    n = batch.group_size
    return Advantages(batch.spread(batch.centred() * n / (n - 1)))


ALGORITHMS.add("rloo", AlgorithmSpec(rloo, min_group_size=2))
