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


def full_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the whole of a tensor that FSDP may have sharded. Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
