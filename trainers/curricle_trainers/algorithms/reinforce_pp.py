"""REINFORCE++: the return to go, whitened over the batch."""

from typing import TYPE_CHECKING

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


def reinforce_pp(batch: Trajectories, settings: "AlgorithmConfig") -> Advantages:
    return Advantages(whiten(discounted_sums(batch.rewards, settings.gamma), batch.mask))


ALGORITHMS.add("reinforce_pp", AlgorithmSpec(reinforce_pp, used_settings=("gamma",)))
