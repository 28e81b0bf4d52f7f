"""The layers of a Llama block, with backward passes written out so that they keep few tensors and add in place.

A block keeps its two normalised inputs, q, k, v, attention's output, and the MLP's gate and up: under half of what
autograd would. Every `x` is [tokens, features].
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from curricle_trainers.models.cpu.matmul import product

Gradients = list[Tensor | None]


class Projection(NamedTuple):
    """A linear layer with any LoRA adapter: x @ (weight + scale * b @ a).T + bias."""

    weight: Tensor
    bias: Tensor | None
    a: Tensor | None = None
    b: Tensor | None = None

    @classmethod
    def of(cls, layer: Any) -> Self:
        """Returns the tensors of an nn.Linear, or of peft's wrapper of one. The adapter's scale goes into `a`."""
        if isinstance(layer, nn.Linear):
            return cls(layer.weight, layer.bias)
        base, scale, a = layer.base_layer, layer.scaling["default"], layer.lora_A["default"].weight
        return cls(base.weight, base.bias, a if scale == 1 else a * scale, layer.lora_B["default"].weight)

    def forward(self, x: Tensor, onto: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Returns the output, added in place to any `onto`, and x @ a.T."""
        y = product(x, self.weight, onto)
        if self.bias is not None:
            y += self.bias
        if self.a is None or self.b is None:
            return y, None
        low = product(x, self.a)
        return product(low, self.b, y), low

    def backward(
        self, x: Tensor, low: Tensor | None, of_y: Tensor, needed: Sequence[bool], onto: Tensor | None = None
    ) -> tuple[Tensor, Gradients]:
        """Returns the gradient of x, added in place to any `onto`, and those of its own tensors that are `needed`."""
        of_x = product(of_y, self.weight.T, onto)
        own: Gradients = [product(of_y.T, x.T) if needed[0] else None, of_y.sum(0) if needed[1] else None]
        if self.a is None or self.b is None or low is None:
            return of_x, [*own, None, None]
        of_low = product(of_y, self.b.T)
        return product(of_low, self.a.T, of_x), [*own, product(of_low.T, x.T), product(of_y.T, low.T)]


def _normalise(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Returns RMSNorm's output before its weight, and the factor [tokens, 1] that makes it."""
    factor = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_().div_(x.shape[1]).add_(epsilon).rsqrt_()
    return x * factor, factor


def _normalise_backward(of_normed: Tensor, unit: Tensor, factor: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gradients of RMSNorm's input and weight. The first takes the place of `of_normed`."""
    products = of_normed * unit
    along = (products @ weight)[:, None]
    return of_normed.mul_(weight).addcmul_(unit, along, value=-1 / len(weight)).mul_(factor), products.sum(0)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, sign: int = 1) -> Tensor:
    """Returns RoPE of x [..., D] by `sign` times the angles, whose cosines and sines repeat after D / 2."""
    y = x * cos
    (x1, x2), (y1, y2), sin = x.chunk(2, -1), y.chunk(2, -1), sin[..., : x.shape[-1] // 2]
    y1.addcmul_(x2, sin, value=-sign)
    y2.addcmul_(x1, sin, value=sign)
    return y


class Rotate(torch.autograd.Function):
    """`rotate`, whose gradient is the rotation back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return rotate(x, cos, sin)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        cos, sin = ctx.saved_tensors
        return rotate(gradient, cos, sin, -1), None, None


def arguments(norm: Any, *layers: nn.Module) -> list[Any]:
    """Returns what the two functions below take of an RMSNorm and linear layers."""
    return [norm.variance_epsilon, norm.weight, *chain.from_iterable(map(Projection.of, layers))]


def _in_fours(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + 4] for start in range(0, len(items), 4)]


class BeforeAttention(torch.autograd.Function):
    """Returns q, k and v: three projections of RMSNorm(x)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, epsilon: float, weight: Tensor, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        unit, factor = _normalise(x, epsilon)
        normed = unit * weight
        outputs, lows = zip(*(Projection(*own).forward(normed) for own in _in_fours(tensors)), strict=True)
        ctx.save_for_backward(unit, factor, weight, *lows, *tensors)
        return outputs

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        unit, factor, weight, *rest = ctx.saved_tensors
        normed, of_normed, gradients = unit * weight, None, []
        needs = _in_fours(ctx.needs_input_grad[3:])
        for own, low, of_y, needed in zip(_in_fours(rest[3:]), rest[:3], of_outputs, needs, strict=True):
            of_normed, found = Projection(*own).backward(normed, low, of_y, needed, of_normed)
            gradients += found
        assert of_normed is not None
        of_x, of_weight = _normalise_backward(of_normed, unit, factor, weight)
        return of_x, None, of_weight, *gradients


class AfterAttention(torch.autograd.Function):
    """Returns y + down(silu(gate(n)) * up(n)), where y = x + out(attended) and n = RMSNorm(y)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, attended: Tensor, epsilon: float, weight: Tensor, *tensors: Any) -> Tensor:
        out, gate, up, down = (Projection(*own) for own in _in_fours(tensors))
        y, out_low = out.forward(attended, x.clone())
        unit, factor = _normalise(y, epsilon)
        normed = unit * weight
        (gated, gate_low), (upped, up_low) = gate.forward(normed), up.forward(normed)
        y, down_low = down.forward(silu(gated).mul_(upped), y)
        ctx.save_for_backward(
            attended, unit, factor, weight, gated, upped, out_low, gate_low, up_low, down_low, *tensors
        )
        return y

    @staticmethod
    def backward(ctx: Any, of_output: Tensor) -> Any:
        attended, unit, factor, weight, gated, upped, out_low, gate_low, up_low, down_low, *tensors = ctx.saved_tensors
        out, gate, up, down = (Projection(*own) for own in _in_fours(tensors))
        needs = _in_fours(ctx.needs_input_grad[4:])
        opened = silu(gated)
        of_inner, of_down = down.backward(opened * upped, down_low, of_output, needs[3])
        of_upped = opened.mul_(of_inner)
        of_gated = torch.ops.aten.silu_backward(of_inner.mul_(upped), gated, grad_input=of_inner)
        normed = unit * weight
        of_normed, of_gate = gate.backward(normed, gate_low, of_gated, needs[1])
        of_normed, of_up = up.backward(normed, up_low, of_upped, needs[2], of_normed)
        of_y, of_weight = _normalise_backward(of_normed, unit, factor, weight)
        of_attended, of_out = out.backward(attended, out_low, of_y.add_(of_output), needs[0])
        return of_y, of_attended, None, of_weight, *of_out, *of_gate, *of_up, *of_down
