"""The `algorithm` section of a trial's settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from curricle_datasets.core.section import AUTO_IS_UNSET, AnyCase, Count, NonNegative, Positive, Section, Share
from curricle_trainers.algorithms import ALGORITHMS

KL_ESTIMATORS = {"loss": "k3", "reward": "k1"}
"""The default for each place."""


Aggregation = Literal["token-mean", "token-sum", "seq-mean-token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]


KLEstimator = Literal["k1", "k2", "k3", "abs", "k1+", "k3+", "abs+"]


class AlgorithmConfig(Section):
    name: Annotated[str, AfterValidator(ALGORITHMS.canonical)] = "grpo"
    group_size: Count = 8
    mini_batches: Count = 1
    passes: Count = 1
    clip: Positive = 0.2
    clip_high: Positive | None = None
    dual_clip: Annotated[Positive, Field(gt=1)] | None = 3.0
    aggregation: Annotated[Aggregation, BeforeValidator(lambda v: str(v).lower().replace("_", "-"))] = "token-mean"
    entropy_coef: NonNegative = 0.0
    kl_coef: NonNegative = 0.0
    kl_in: Annotated[Literal["loss", "reward"], AnyCase] = "loss"
    kl_estimator: Annotated[KLEstimator | None, AnyCase, AUTO_IS_UNSET] = None
    kl_target: Positive | None = None
    kl_horizon: Count = 10_000
    mismatch: Annotated[Literal["none", "token", "sequence"], AnyCase] = "none"
    mismatch_cap: Positive = 2.0
    normalize_std: bool = True
    gamma: Share = 1.0
    lam: Share = 1.0
    value_clip: Positive = 0.5
    critic_lr: Positive = 1e-5
