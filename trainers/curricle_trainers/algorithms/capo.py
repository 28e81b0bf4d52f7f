"""CAPO, Curriculum Advantage Policy Optimization (arXiv 2512.02580).

It trains first only on responses that do no worse than their baseline, and after a switch point on all of them:

    loss = [A >= 0] * the algorithm's loss    before the switch
    loss = the algorithm's loss               from the switch on

So it is one mask over any estimator's advantages, and not an algorithm of its own.
"""

import numpy as np

from curricle_trainers.algorithms.base import Array


def negative_weight(step: int, switch_step: int, ramp_steps: int) -> float:
    """Returns how much a negative advantage counts: 0 in phase 1, then rising over the ramp to 1."""
    return min(1.0, max(0.0, (step - switch_step + 1) / (ramp_steps + 1)))


def capo_mask(advantages: Array, mask: Array, weight: float, by_token: bool) -> Array:
    """Returns [B, T]: the factor on each token's loss. Masked tokens stay in the denominator."""
    sign = advantages if by_token else (advantages * mask).sum(axis=1, keepdims=True)
    return np.where(sign < 0, weight, 1.0) * mask
