"""Keeps tensors in host memory between their uses on a device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from curricle_trainers import distributed

SLAB_BYTES = 2**30
"""The size of the blocks of host memory that tensors share. torch rounds each pinned block up to a power of two."""
ALIGNMENT = 64


def host_zeros(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Returns zeros like each tensor in host memory, which is pinned if the tensors are on a GPU."""
    sizes = [-(-tensor.nbytes // ALIGNMENT) * ALIGNMENT for tensor in tensors]
    left, free, zeros = sum(sizes), torch.empty(0, dtype=torch.uint8), []
    for tensor, size in zip(tensors, sizes, strict=True):
        if size > len(free):
            slab = 1 << (max(size, min(left, SLAB_BYTES)) - 1).bit_length()
            free = torch.empty(slab, dtype=torch.uint8, pin_memory=tensor.is_cuda)
        zeros.append(free[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).zero_())
        free, left = free[size:], left - size
    return zeros


class HostedWeights:
    """Holds the weights of a frozen network in host memory. The network must run only inside `on_device`."""

    def __init__(self, network: nn.Module) -> None:
        shards = [distributed.local(parameter) for parameter in network.parameters()]
        # What is mapped from a file, or was shared with NumPy, cannot be freed, and is in host memory already.
        shards = [shard for shard in shards if shard.is_cuda or shard.untyped_storage().resizable()]
        # FSDP keeps views of each shard, so it is the storage under them that is emptied and filled.
        self._views = [shard.new_empty(0, dtype=torch.uint8).set_(shard.untyped_storage()) for shard in shards]
        self._copies = host_zeros(self._views)
        for copy, view in zip(self._copies, self._views, strict=True):
            copy.copy_(view)
        self._free()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Brings the weights to the device for a while."""
        try:
            for copy, view in zip(self._copies, self._views, strict=True):
                view.untyped_storage().resize_(len(copy))
                view.copy_(copy, non_blocking=True)
            yield
        finally:
            self._free()

    def _free(self) -> None:
        for view in self._views:
            view.untyped_storage().resize_(0)
