"""The two ends of a transport, and how a bucket of tensors lies in one buffer of bytes."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
import torch
from torch import Tensor

BUCKET_BYTES = 2**28
"""The most that is sent at once, unless one tensor is larger."""
ALIGNMENT = 256

Bucket = list[tuple[str, Tensor]]
Deliver = Callable[[Any], list[Any]]
"""Hands a message to every worker's receiver, and returns the futures of their being done with the bucket."""


def buckets(weights: Iterable[tuple[str, Tensor]]) -> Iterator[Bucket]:
    """Yields the weights in order, in lists that are not empty."""
    bucket: Bucket = []
    size = 0
    for name, tensor in weights:
        if bucket and size + tensor.nbytes > BUCKET_BYTES:
            yield bucket
            bucket, size = [], 0
        bucket.append((name, tensor.detach()))
        size += tensor.nbytes
    if bucket:
        yield bucket


@dataclass(frozen=True)
class Layout:
    """Where each tensor of a bucket lies in a buffer of `size` bytes."""

    slots: tuple[tuple[str, torch.dtype, tuple[int, ...], int], ...]
    """The name, type, shape and offset of each."""
    size: int

    @classmethod
    def of(cls, bucket: Bucket) -> "Layout":
        slots, size = [], 0
        for name, tensor in bucket:
            slots.append((name, tensor.dtype, tuple(tensor.shape), size))
            size += math.ceil(tensor.nbytes / ALIGNMENT) * ALIGNMENT
        return cls(tuple(slots), size)

    def views(self, buffer: Tensor) -> Bucket:
        """Returns the bucket's tensors as views of the buffer."""
        return [
            (name, buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape))
            for name, dtype, shape, start in self.slots
        ]

    def fill(self, buffer: Tensor, bucket: Bucket) -> None:
        """Copies a bucket into the buffer."""
        for (_, view), (_, tensor) in zip(self.views(buffer), bucket, strict=True):
            view.copy_(tensor)


def finish_copies(device: str) -> None:
    """Waits for the copies that this process has asked of its GPU, which another process cannot wait for."""
    if device == "cuda":
        torch.cuda.current_stream().synchronize()


class Receiver:
    """The end of a transport that lives in a rollout worker."""

    def __init__(self, device: str) -> None:
        self.device = device

    def receive(self, message: Any) -> Bucket:
        """Returns the bucket that a message stands for. Its tensors are valid until the worker's call returns."""
        raise NotImplementedError


class Sender:
    """The end of a transport that lives in a rank, and feeds that rank's rollout workers."""

    in_flight = 2
    """How many buckets may be on their way, so that the rank prepares one while the engines load another."""

    def __init__(self, workers: list[Any], device: str) -> None:
        self.workers, self.device = workers, device

    def open(self) -> None:
        """Gives each worker its receiver."""
        raise NotImplementedError

    def send(self, bucket: Bucket, deliver: Deliver) -> list[Any]:
        """Starts a bucket on its way, and returns the futures from `deliver`."""
        raise NotImplementedError

    def rest(self) -> None:
        """Frees what only a sync needs. Every bucket has arrived."""

    def close(self) -> None:
        """Frees all that `open` took, even if that failed halfway."""

    def give_receivers(self, kind: type[Receiver]) -> None:
        """Has each worker make a receiver of this kind."""
        ray.get([worker.open_receiver.remote(kind) for worker in self.workers])

    def call_receivers(self, method: str, *arguments: object) -> list[Any]:
        """Calls a method of each worker's receiver, and returns the futures."""
        return [worker.call_receiver.remote(method, *arguments) for worker in self.workers]
