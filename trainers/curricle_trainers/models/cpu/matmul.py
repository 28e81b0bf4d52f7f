"""Float32 matrix products on a CPU, each by the library that is faster at its shape."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from curricle_trainers.models import onednn

CAN_PACK = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def product(x: Tensor, weight: Tensor, onto: Tensor | None = None) -> Tensor:
    """Returns x @ weight.T, added in place to any `onto`."""
    if onednn.ENABLED and weight.numel() >= onednn.SMALLEST:
        y = onednn.product(x, weight)
        return y if onto is None else onto.add_(y)
    return x @ weight.T if onto is None else onto.addmm_(x, weight.T)


class PackedLinear:
    """Linear layers that read the same few rows, as one product with a copy of their weights in oneDNN's layout."""

    def __init__(self, layers: Sequence[nn.Linear], scale: Tensor | None = None) -> None:
        """Each feature of the input is multiplied by its `scale` first."""
        weight = torch.cat([layer.weight for layer in layers]) if layers[1:] else layers[0].weight
        if scale is not None:
            weight = weight.mul_(scale) if layers[1:] else weight * scale
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
        self._bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])

    def __call__(self, x: Tensor) -> Tensor:
        return onednn.product(x, self._weight, self._bias)
