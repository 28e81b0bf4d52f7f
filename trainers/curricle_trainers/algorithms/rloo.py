"""RLOO: a response's reward less the mean of the others in its group."""

from typing import TYPE_CHECKING

from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Trajectories

if TYPE_CHECKING:
    from curricle_trainers.algorithms.settings import AlgorithmConfig


def rloo(batch: Trajectories, settings: "AlgorithmConfig") -> Advantages:
    n = batch.group_size
    return Advantages(batch.spread(batch.centred() * n / (n - 1)))


ALGORITHMS.add("rloo", AlgorithmSpec(rloo, min_group_size=2))
