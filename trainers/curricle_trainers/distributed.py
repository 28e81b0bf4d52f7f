"""Collectives over a job's ranks. With one rank there is no process group, and they cost nothing."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

T = TypeVar("T")


def rank() -> int:
    """Returns this process's index among the job's ranks."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """Returns the number of ranks in the job."""
    return dist.get_world_size() if dist.is_initialized() else 1


def backend(device: str) -> str:
    """Returns torch.distributed's backend for a device. A GPU job has Gloo too, for tensors on the CPU."""
    return "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"


def all_gather(value: T) -> list[T]:
    """Returns every rank's value, in order of rank. Every rank must call this."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def any_rank(flag: bool) -> bool:
    """Returns whether the flag is set on any rank. Every rank must call this."""
    if world_size() == 1:
        return flag
    count = torch.tensor(int(flag))
    dist.all_reduce(count)
    return bool(count)


class Poll:
    """Asks whether a flag that stays set is set on any rank, without waiting for the other ranks to ask.

    With several ranks, all learn of the flag together, one call late. Every rank must make the same calls.
    """

    def __init__(self) -> None:
        self._count = torch.tensor(0)
        self._pending: Any = None

    def __call__(self, flag: bool) -> bool:
        if world_size() == 1:
            return flag
        if self._pending:
            self._pending.wait()
        if self._count:
            return True
        self._pending = dist.all_reduce(self._count.fill_(flag), async_op=True)
        return False


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Returns this rank's shard of a tensor that FSDP may have sharded, detached and not copied."""
    with torch.no_grad():
        return (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()


def sharded_like(tensor: torch.Tensor, shard: torch.Tensor) -> torch.Tensor:
    """Returns the tensor that is sharded as `tensor` is, and of which this rank holds `shard`."""
    # `from_local` would move a shard in host memory to the GPU.
    return DTensor(shard, tensor._spec, requires_grad=False) if isinstance(tensor, DTensor) else shard


def full_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the whole of a tensor that FSDP may have sharded. Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
