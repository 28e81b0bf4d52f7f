"""REINFORCE++ (Hu et al., arXiv 2501.03262).

    A[t] = whiten(r[t] + gamma r[t+1] + gamma^2 r[t+2] + ...)

r is a token's reward, and whitening is over all the tokens of the batch.
"""

from curricle_trainers.algorithms.base import (
    ALGORITHMS,
    Advantages,
    AlgorithmSpec,
    Trajectories,
    discounted_sums,
    whiten,
)
from curricle_trainers.algorithms.settings import AlgorithmConfig


def reinforce_pp(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
    """Returns each token's return to go, whitened."""
    return Advantages(whiten(discounted_sums(batch.rewards, settings.gamma), batch.mask))


ALGORITHMS.add("reinforce_pp", AlgorithmSpec(reinforce_pp, used_settings=("gamma",)))
