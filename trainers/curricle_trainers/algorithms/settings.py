"""The `algorithm` section of a trial's settings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue

from curricle_datasets.core.registry import name_of
from curricle_datasets.core.section import AUTO_IS_UNSET, AnyCase, Count, NonNegative, Positive, Section, Share

KL_ESTIMATORS = {"loss": "k3", "reward": "k1"}
"""The default estimator of KL for each value of `kl_in`."""

Aggregation = Literal["token-mean", "token-sum", "seq-mean-token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]
KLEstimator = Literal["k1", "k2", "k3", "abs", "k1+", "k3+", "abs+"]


class AlgorithmConfig(Section):
    """How the model learns. All but `name` are for RL. An algorithm such as `dapo` has its own values for some."""

    name: Annotated[str, name_of("algorithm")] = "grpo"
    """The algorithm, such as `grpo`, `ppo`, `sft`, or `zero_shot`, which only evaluates."""
    group_size: Count = 8
    """Responses sampled for each prompt (verl's `rollout.n`)."""
    mini_batches: Count = 1
    """Optimiser updates in one pass over a step's rollouts."""
    passes: Count = 1
    """Passes over a step's rollouts (verl's `ppo_epochs`)."""
    clip: Positive = 0.2
    """The probability ratio is clipped below at 1 - clip."""
    clip_high: Positive | None = None
    """The probability ratio is clipped above at 1 + clip_high. Unset, it equals `clip`."""
    dual_clip: Annotated[Positive, Field(gt=1)] | None = 3.0
    """The cap on the ratio where the advantage is negative. Null turns it off."""
    aggregation: Annotated[Aggregation, BeforeValidator(lambda v: str(v).lower().replace("_", "-"))] = "token-mean"
    """How the tokens' losses become one number (verl's `loss_agg_mode`)."""
    entropy_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    kl_coef: NonNegative = 0.0
    """The weight of the KL divergence from the starting model."""
    kl_in: Annotated[Literal["loss", "reward"], AnyCase] = "loss"
    """Whether KL is added to the loss or subtracted from the reward."""
    kl_estimator: Annotated[KLEstimator | None, AnyCase, AUTO_IS_UNSET] = None
    """The estimator of KL. Unset, it is k3 in the loss and k1 in the reward. With a `+` it takes k2's gradient."""
    kl_target: Positive | None = None
    """The KL towards which the weight of KL in the reward adapts. Unset, the weight is fixed."""
    kl_horizon: Count = 10_000
    """The number of responses over which that weight adapts."""
    mismatch: Annotated[Literal["none", "token", "sequence"], AnyCase] = "none"
    """Truncated importance sampling: weighs tokens or sequences by the trainer's probability over the engine's."""
    mismatch_cap: Positive = 2.0
    """The cap on those weights."""
    normalize_std: bool = True
    """Whether GRPO divides advantages by their group's standard deviation."""
    gamma: Share = 1.0
    """The discount, for PPO and REINFORCE++."""
    lam: Share = 1.0
    """GAE's lambda, for PPO."""
    value_clip: Positive = 0.5
    """How far an update may move the critic's values."""
    critic_lr: Positive = 1e-5
    """The critic's learning rate."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The options of a plugin's estimator."""
    loss: Annotated[str, name_of("policy loss")] = "ppo"
    """The policy loss: `ppo`, `gspo`, `cispo` or a plugin's."""
    loss_options: dict[str, JsonValue] = Field(default_factory=dict)
    """The options of a plugin's loss."""
    dynamic_sampling: bool = False
    """Whether to drop groups that are all right or all wrong, and sample new prompts until the batch is full."""
    max_sampling_rounds: Count = 30
    """The most batches of prompts that dynamic sampling draws in a step."""
    short_batch: Annotated[Literal["fail", "train"], AnyCase] = "fail"
    """What happens when those rounds do not fill the batch: the trial fails, or trains on the groups that it has."""
    overlong_buffer: Share = 0.0
    """The last fraction of `rollout.max_tokens`, over which a response's length is penalised. 0 is off."""
    overlong_penalty: Positive = 1.0
    """What a response loses of its reward at the end of that buffer."""
    fail_truncated: bool = False
    """Whether a truncated response counts as wrong and gets the grader's lowest reward, whatever it says."""
