"""What an algorithm is made of: an objective, an advantage estimator and a policy loss, with their registries.

In shapes, B is responses, T is tokens of the longest response, and N is the tokens of a micro-batch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.options import Options
from curricle_datasets.core.registry import Registry, lazy
from curricle_trainers.algorithms.settings import AlgorithmConfig

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Trajectories:
    """What an advantage estimator sees: a whole step's responses, padded on the right. A prompt's are adjacent."""

    rewards: Array
    """[B, T]: each response's reward on its last token, less any KL penalty on every token."""
    mask: Array
    """[B, T]: 1 on response tokens, and 0 on padding."""
    group_size: int
    """How many responses in a row answer one prompt."""
    values: Array | None = None
    """[B, T]: the critic's values, if the algorithm has a critic."""
    correct: NDArray[np.bool_] | None = None
    """[B]: the grader's verdict on each response."""

    def centred(self) -> Array:
        """Returns [prompts, group_size]: each response's total reward less the mean of its group."""
        totals = self.rewards.sum(axis=1).reshape(-1, self.group_size)
        # The mean of equal numbers can be off by a bit, which CAPO would read as a negative advantage.
        totals = totals - totals[:, :1]
        return totals - totals.mean(axis=1, keepdims=True)

    def spread(self, advantages: Array) -> Array:
        """Returns [B, T] with each response's one value on all of its tokens."""
        return advantages.reshape(-1, 1) * self.mask


@dataclass(frozen=True)
class Advantages:
    """What an advantage estimator returns."""

    advantages: Array
    """[B, T]: the advantage of each token."""
    returns: Array | None = None
    """[B, T]: the critic's targets, if there is a critic."""
    kept: NDArray[np.bool_] | None = None
    """[B]: the responses to train on, if not all. Unlike with CAPO, the others leave the loss's denominator too."""


@dataclass(frozen=True)
class LossInputs:
    """What a policy loss sees: the whole responses of one micro-batch, end to end."""

    logprobs: "Tensor"
    """[N]: the log-probs under the policy being trained. Only these have a gradient."""
    old_logprobs: "Tensor"
    """[N]: the log-probs under the policy as it was when it sampled."""
    advantages: "Tensor"
    """[N]: the advantage of each token."""
    lengths: Sequence[int]
    """The tokens of each response, which add up to N."""

    def ratio(self) -> "Tensor":
        """Returns [N]: each token's new probability over its old one."""
        return (self.logprobs - self.old_logprobs).clamp(-20, 20).exp()

    def response_mean(self, values: "Tensor") -> "Tensor":
        """Returns [N]: on each token, the mean of `values` [N] over its response."""
        sums, lengths = response_sums(values, self.lengths)
        return sums / lengths


def response_sums(values: "Tensor", lengths: Sequence[int]) -> tuple["Tensor", "Tensor"]:
    """Returns [N] twice: on each token, the sum of `values` [N] over its response, and that response's length.

    It takes the same few kernels for any number of responses, and does not wait for the device.
    """
    import torch

    sizes = np.array(lengths)
    rows, columns = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
    row, column, size = torch.from_numpy(np.stack([rows, columns, sizes[rows]])).to(values.device, non_blocking=True)
    padded = values.new_zeros(len(sizes), int(sizes.max())).index_put((row, column), values)
    return padded.sum(1)[row], size


@dataclass(frozen=True)
class PolicyLoss:
    """A policy loss. CAPO's mask, KL, entropy and the aggregation are applied to what it returns."""

    compute: Callable[[LossInputs, AlgorithmConfig], tuple["Tensor", "Tensor"]]
    """Returns each token's loss, [N], and whether a clip was in force there, [N]."""
    options: Options = field(default_factory=Options)
    """What it takes in `algorithm.loss_options`."""
    scales_with_advantage: bool = True
    """A response with no advantage has no loss, so the trainer may skip it."""
    uses_clip: bool = True
    """Whether `algorithm.clip` and `clip_high` have an effect."""
    uses_dual_clip: bool = False
    """Whether `algorithm.dual_clip` has an effect."""


@dataclass(frozen=True)
class ObjectiveSpec:
    """A kind of training step, and what planning needs to know of it without loading torch."""

    create: Callable[..., Any]
    """Takes a `TrainingContext` and returns an `Objective`; training/objective.py defines both."""
    needs_rollouts: bool = False
    """It samples responses and grades them, so the settings of RL and the reward apply."""
    needs_traces: bool = False
    """It imitates each problem's worked trace."""


@dataclass(frozen=True)
class AlgorithmSpec:
    """What `algorithm.name` picks."""

    estimator: Callable[[Trajectories, AlgorithmConfig], Advantages] | None = None
    """The advantage estimator of a policy gradient."""
    used_settings: tuple[str, ...] = ()
    """Those of ESTIMATOR_SETTINGS that have an effect. The others stay out of a trial's id."""
    min_group_size: int = 1
    """The fewest responses to a prompt that the estimator can work with."""
    critic: bool = False
    """Whether it trains a value model."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own values for settings of `algorithm`, which apply unless the sweep sets them."""
    options: Options = field(default_factory=Options)
    """What it takes in `algorithm.options`."""
    uses_rewards: bool = True
    """False if the estimator reads only the verdicts, so that shaping the reward has no effect."""
    advantage_sign: int = 0
    """1 or -1 if all its advantages have that sign."""
    objective: str | None = "policy_gradient"
    """Its entry in OBJECTIVES, or None if it does not train."""


ESTIMATOR_SETTINGS = ("normalize_std", "gamma", "lam", "value_clip", "critic_lr")

ALGORITHMS: Registry[AlgorithmSpec] = Registry("algorithm")
POLICY_LOSSES: Registry[PolicyLoss] = Registry("policy loss")
OBJECTIVES: Registry[ObjectiveSpec] = Registry("objective")

ALGORITHMS.add("zero_shot", AlgorithmSpec(objective=None))
OBJECTIVES.add(
    "policy_gradient", ObjectiveSpec(lazy("curricle_trainers.training.rl:ReinforcementLearning"), needs_rollouts=True)
)


def whiten(values: Array, mask: Array) -> Array:
    """Returns `values` [B, T] with mean 0 and variance 1 over all the batch's tokens."""
    tokens = values[mask > 0]
    variance = tokens.var(ddof=1) if tokens.size > 1 else 0.0
    return (values - tokens.mean()) / np.sqrt(variance + 1e-8) * mask


def discounted_sums(values: Array, discount: float) -> Array:
    """Returns [B, T]: each token's value plus the discounted sum of those after it."""
    sums = values.copy()
    for t in reversed(range(values.shape[1] - 1)):
        sums[:, t] += discount * sums[:, t + 1]
    return sums
