"""CISPO, Clipped Importance Sampling Policy Optimization (MiniMax-M1, arXiv 2506.13585).

It has GRPO's advantages and DAPO's sampling and penalty. It clips a token's weight, so no token loses its gradient:

    loss = -stop_gradient(clip(ratio, 1 - clip, 1 + clip_high)) A log p

The paper has no lower bound, and does not state its upper one. The cap of 5 here is TRL's.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from curricle_trainers.algorithms.base import ALGORITHMS, POLICY_LOSSES, LossInputs, PolicyLoss
from curricle_trainers.algorithms.dapo import SAMPLING_AND_PENALTY
from curricle_trainers.algorithms.grpo import GRPO
from curricle_trainers.algorithms.settings import AlgorithmConfig

if TYPE_CHECKING:
    from torch import Tensor

DEFAULTS = SAMPLING_AND_PENALTY | {"loss": "cispo", "clip": 1.0, "clip_high": 4.0}


def cispo_loss(inputs: LossInputs, settings: AlgorithmConfig) -> tuple["Tensor", "Tensor"]:
    """Returns each token's loss, and where its weight was clipped."""
    ratio = inputs.ratio().detach()
    weight = ratio.clamp(1 - settings.clip, 1 + (settings.clip_high or settings.clip))
    return -weight * inputs.advantages * inputs.logprobs, weight != ratio


POLICY_LOSSES.add("cispo", PolicyLoss(cispo_loss))
ALGORITHMS.add("cispo", replace(GRPO, defaults=DEFAULTS))
