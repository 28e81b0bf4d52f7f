"""NSR, Negative Sample Reinforcement (Zhu et al., arXiv 2506.01347).

    A = -1 for a wrong response

The other responses leave the batch, and the loss's denominator too. There is no baseline, so a group that is all wrong
counts in full. The entropy bonus is that of the authors' code.
"""

from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Trajectories
from curricle_trainers.algorithms.settings import AlgorithmConfig


def nsr(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
    """Returns -1 on the wrong responses, and keeps only those."""
    assert batch.correct is not None
    return Advantages(batch.spread(batch.correct.astype(float) - 1), kept=~batch.correct)


ALGORITHMS.add("nsr", AlgorithmSpec(nsr, defaults={"entropy_coef": 0.001}, uses_rewards=False, advantage_sign=-1))
