"""A plugin's advantage estimator, and its policy loss."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from curricle.sweep import cells
from curricle_datasets.core.options import Options
from curricle_trainers.algorithms.base import (
    ALGORITHMS,
    POLICY_LOSSES,
    Advantages,
    AlgorithmSpec,
    Array,
    LossInputs,
    PolicyLoss,
    Trajectories,
)
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.runtime import TrainingError

if TYPE_CHECKING:
    from torch import Tensor

Estimator = TypeVar("Estimator", bound=Callable[..., Array])
Loss = TypeVar("Loss", bound=Callable[..., "Tensor"])


def estimator(name: str) -> Callable[[Estimator], Estimator]:
    """Returns a decorator that registers `advantages(batch, **options)` as the RL algorithm `name`.

    The function takes `Trajectories`, and returns an array with one advantage for each response or for each token.
    Its further parameters are set by `algorithm.options`.
    """

    def register(advantages: Estimator) -> Estimator:
        options = Options.of(advantages, 1)

        def estimate(batch: Trajectories, settings: AlgorithmConfig) -> Advantages:
            found = np.asarray(advantages(batch, **options.checked(settings.options)), dtype=np.float64)
            if found.size == len(batch.mask):
                return Advantages(batch.spread(found))
            if found.shape != batch.mask.shape:
                raise TrainingError(f"estimator {name} gave shape {found.shape} for a batch of {batch.mask.shape}")
            return Advantages(found * batch.mask)

        cells.register(ALGORITHMS, name, AlgorithmSpec(estimate, options=options), advantages)
        return advantages

    return register


def loss(name: str) -> Callable[[Loss], Loss]:
    """Returns a decorator that registers `loss(inputs, **options)` as a value of `algorithm.loss`.

    The function takes `LossInputs`, and returns a tensor with each token's loss. Curricle then applies CAPO's mask,
    KL, entropy and `algorithm.aggregation`. Its further parameters are set by `algorithm.loss_options`.
    """

    def register(function: Loss) -> Loss:
        options = Options.of(function, 1)

        def compute(inputs: LossInputs, settings: AlgorithmConfig) -> tuple["Tensor", "Tensor"]:
            found = function(inputs, **options.checked(settings.loss_options))
            if getattr(found, "shape", None) != inputs.logprobs.shape:
                raise TrainingError(f"loss {name} must return a tensor like inputs.logprobs, with each token's loss")
            if not getattr(found, "requires_grad", False):
                raise TrainingError(f"loss {name} has no gradient: it must be computed from inputs.logprobs")
            return found, found.new_zeros(len(found))

        cells.register(
            POLICY_LOSSES, name, PolicyLoss(compute, options, scales_with_advantage=False, uses_clip=False), function
        )
        return function

    return register
