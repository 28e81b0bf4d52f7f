"""Float32 linear layers through oneDNN on x86 CPUs.

PyTorch sends them to MKL, which runs at half speed on AMD's processors. It ships oneDNN too, but only its
compiler uses that for float32.
"""

from typing import Any

import torch
from torch import Tensor, nn

ENABLED = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
SMALLEST = 2**14
"""The fewest weights in a layer that goes to oneDNN. For fewer, choosing a kernel takes longer than running one."""


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns x @ weight.T + bias."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    """`product` with a backward pass, which oneDNN's operator lacks."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_grad = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            product(gradient, weight.T) if needs_grad[0] else None,
            product(rows.T, x.flatten(0, -2).T) if needs_grad[1] else None,
            rows.sum(0) if needs_grad[2] else None,
        )


class Linear(nn.Linear):
    """A linear layer that uses oneDNN for float32 on the CPU, and PyTorch's own kernel otherwise."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and input.dtype == self.weight.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return (_Product.apply if torch.is_grad_enabled() else product)(input, self.weight, self.bias)


def accelerate(model: nn.Module) -> None:
    """Switches a model's large linear layers to oneDNN, in place, on a CPU with AVX-512."""
    for module in model.modules():
        if ENABLED and type(module) is nn.Linear and module.weight.numel() >= SMALLEST:
            module.__class__ = Linear
