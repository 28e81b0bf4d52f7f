"""Fused AdamW over a rank's shards, with its moments on the device or in host memory."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from curricle_trainers import distributed
from curricle_trainers.settings import OptimizerConfig
from curricle_trainers.training.offload import host_zeros

STAGED_VALUES = 2**25
"""With offload, the most parameters whose two moments are on the device at a time."""


class _Piece(NamedTuple):
    """Some of a parameter's values, with their gradient and moments."""

    weight: Tensor
    gradient: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor


class AdamW:
    """Updates parameters as `torch.optim.AdamW` does. With `offload`, its moments only visit the device in a step."""

    def __init__(self, parameters: Mapping[str, Tensor], settings: OptimizerConfig, offload: bool) -> None:
        self._parameters, self._settings, self._offload = parameters, settings, offload
        self._steps = torch.zeros(())

    @cached_property
    def _moments(self) -> list[tuple[Tensor, Tensor]]:
        shards = [distributed.local(parameter) for parameter in self._parameters.values()] * 2
        zeros = host_zeros(shards) if self._offload else [torch.zeros_like(shard) for shard in shards]
        return list(zip(zeros[: len(self._parameters)], zeros[len(self._parameters) :], strict=True))

    def state(self) -> dict[str, Tensor]:
        """Returns its own tensors by name, sharded as the parameters are, to save or to load into."""
        tensors = {}
        for (name, parameter), (exp_avg, exp_avg_sq) in zip(self._parameters.items(), self._moments, strict=True):
            tensors[f"{name}.step"] = self._steps
            tensors[f"{name}.exp_avg"] = distributed.sharded_like(parameter, exp_avg)
            tensors[f"{name}.exp_avg_sq"] = distributed.sharded_like(parameter, exp_avg_sq)
        return tensors

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float, divisor: Tensor | None) -> None:
        """Makes one update from each parameter's gradient, divided by any `divisor` as it is read."""
        pieces = [
            _Piece(distributed.local(parameter), distributed.local(gradient), *moments)
            for parameter, gradient, moments in zip(self._parameters.values(), gradients, self._moments, strict=True)
        ]
        if self._offload:
            for bucket in _buckets(pieces):
                self._update_from_host(bucket, lr, divisor)
            if pieces[0].weight.is_cuda:  # a checkpoint may read the moments as soon as this returns
                torch.cuda.current_stream().synchronize()
        else:
            self._update(pieces, lr, divisor)
        self._steps += 1

    def _update_from_host(self, pieces: Sequence[_Piece], lr: float, divisor: Tensor | None) -> None:
        staged = [
            _Piece(weight, gradient, *(moment.to(weight.device, non_blocking=True, copy=True) for moment in moments))
            for weight, gradient, *moments in pieces
        ]
        self._update(staged, lr, divisor)
        for piece, updated in zip(pieces, staged, strict=True):
            piece.exp_avg.copy_(updated.exp_avg, non_blocking=True)
            piece.exp_avg_sq.copy_(updated.exp_avg_sq, non_blocking=True)

    def _update(self, pieces: Sequence[_Piece], lr: float, divisor: Tensor | None) -> None:
        weights, gradients, exp_avgs, exp_avg_sqs = map(list, zip(*pieces, strict=True))
        steps = self._steps.repeat(len(pieces)).to(pieces[0].weight.device, non_blocking=True)
        adamw(
            weights,
            gradients,
            exp_avgs,
            exp_avg_sqs,
            [],
            list(steps.unbind()),
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=self._settings.beta1,
            beta2=self._settings.beta2,
            lr=lr,
            weight_decay=self._settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _buckets(pieces: Sequence[_Piece]) -> Iterator[list[_Piece]]:
    """Yields the pieces in lists of at most STAGED_VALUES values, cutting those that are larger."""
    bucket: list[_Piece] = []
    size = 0
    for piece in pieces:
        for part in map(_Piece._make, zip(*(tensor.view(-1).split(STAGED_VALUES) for tensor in piece), strict=True)):
            if size + len(part.weight) > STAGED_VALUES:
                yield bucket
                bucket, size = [], 0
            bucket.append(part)
            size += len(part.weight)
    yield bucket
