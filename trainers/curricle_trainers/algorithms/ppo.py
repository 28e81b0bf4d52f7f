"""PPO, Proximal Policy Optimization (Schulman et al., arXiv 1707.06347), with GAE (arXiv 1506.02438).

    delta[t] = r[t] + gamma V[t+1] - V[t]
    A[t] = whiten(delta[t] + gamma lam delta[t+1] + ...)
    loss = max(-A ratio, -A clip(ratio, 1 - clip, 1 + clip_high))

V is the critic's value. Where A < 0, the dual clip (arXiv 1912.09729) caps the loss at -A dual_clip.
GRPO, RLOO and REINFORCE++ use this loss too.
"""

from typing import TYPE_CHECKING

import numpy as np

from curricle_trainers.algorithms.base import (
    ALGORITHMS,
    POLICY_LOSSES,
    Advantages,
    AlgorithmSpec,
    LossInputs,
    PolicyLoss,
    Trajectories,
    discounted_sums,
    whiten,
)
from curricle_trainers.algorithms.settings import AlgorithmConfig

if TYPE_CHECKING:
    from torch import Tensor


def gae(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
    """Returns generalised advantage estimates, whitened, and the critic's targets."""
    assert batch.values is not None
    values = batch.values * batch.mask
    next_values = np.pad(values[:, 1:], ((0, 0), (0, 1)))
    errors = batch.rewards + settings.gamma * next_values - values
    advantages = discounted_sums(errors, settings.gamma * settings.lam)
    return Advantages(whiten(advantages, batch.mask), returns=advantages + values)


def ppo_clip_loss(inputs: LossInputs, settings: AlgorithmConfig) -> tuple["Tensor", "Tensor"]:
    """Returns the clipped surrogate loss of each token, and where the first clip was in force."""
    ratio, advantages = inputs.ratio(), inputs.advantages
    plain = -advantages * ratio
    clipped = -advantages * ratio.clamp(1 - settings.clip, 1 + (settings.clip_high or settings.clip))
    loss = clipped.where(clipped > plain, plain)
    if settings.dual_clip:
        loss = loss.minimum(-advantages * settings.dual_clip).where(advantages < 0, loss)
    return loss, clipped > plain


POLICY_LOSSES.add("ppo", PolicyLoss(ppo_clip_loss, uses_dual_clip=True))
ALGORITHMS.add("ppo", AlgorithmSpec(gae, used_settings=("gamma", "lam", "value_clip", "critic_lr"), critic=True))
