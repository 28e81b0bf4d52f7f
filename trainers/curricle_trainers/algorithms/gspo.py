"""GSPO, Group Sequence Policy Optimization (Zheng et al., arXiv 2507.18071).

It has GRPO's advantages, and clips one ratio for a whole response:

    s = exp(the response's mean of log p - log p_old)
    loss = max(-A s, -A clip(s, 1 - clip, 1 + clip_high))
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from curricle_trainers.algorithms.base import ALGORITHMS, POLICY_LOSSES, LossInputs, PolicyLoss
from curricle_trainers.algorithms.grpo import GRPO
from curricle_trainers.algorithms.settings import AlgorithmConfig

if TYPE_CHECKING:
    from torch import Tensor

DEFAULTS = {"loss": "gspo", "clip": 3e-4, "clip_high": 4e-4, "aggregation": "seq-mean-token-mean"}


def gspo_loss(inputs: LossInputs, settings: AlgorithmConfig) -> tuple["Tensor", "Tensor"]:
    """Returns each token's loss, and where the clip was in force."""
    logprobs = inputs.logprobs
    # As in verl, a token has its response's ratio as its value, and the gradient of its own log-prob.
    log_ratio = inputs.response_mean(logprobs.detach() - inputs.old_logprobs) + (logprobs - logprobs.detach())
    ratio = log_ratio.clamp(max=10).exp()
    plain = -inputs.advantages * ratio
    clipped = -inputs.advantages * ratio.clamp(1 - settings.clip, 1 + (settings.clip_high or settings.clip))
    return clipped.where(clipped > plain, plain), clipped > plain


POLICY_LOSSES.add("gspo", PolicyLoss(gspo_loss))
ALGORITHMS.add("gspo", replace(GRPO, defaults=DEFAULTS))
