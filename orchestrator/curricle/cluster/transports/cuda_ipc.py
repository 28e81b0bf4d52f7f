"""`cuda_ipc`: a rank writes each bucket into one buffer of the engine that shares its GPU.

The buffer is the engine's because a rank's allocator has expandable segments, which cannot be shared in most
containers (pytorch/pytorch#165685). On CPUs it is shared host memory. It has not run on a GPU.
"""

import os
from typing import IO, Any

import ray
import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor

from curricle.cluster.transports.base import Bucket, Deliver, Layout, Receiver, Sender, finish_copies


def _mapped(path: str, size: int) -> Tensor:
    return torch.from_file(path, shared=True, size=size, dtype=torch.uint8)


class IpcReceiver(Receiver):
    _buffer: Tensor | None = None
    _file: IO[bytes] | None = None

    def share(self, size: int) -> tuple[Any, tuple[Any, ...]]:
        """Makes the buffer, and returns a function and the arguments with which one other process can map it."""
        if self.device == "cuda":
            self._buffer = torch.empty(size, dtype=torch.uint8, device="cuda")
            # Each process sees only this GPU, so the index in the handle means the same to both.
            return reduce_tensor(self._buffer)
        self._file = os.fdopen(os.memfd_create("weights"), "rb")
        arguments = f"/proc/{os.getpid()}/fd/{self._file.fileno()}", size
        self._buffer = _mapped(*arguments)
        return _mapped, arguments

    def release(self) -> None:
        """Frees the buffer, which the rank has let go of."""
        self._buffer = None
        if self._file:
            self._file.close()
        if self.device == "cuda":
            torch.cuda.ipc_collect()
            torch.cuda.empty_cache()

    def receive(self, message: Layout) -> Bucket:
        assert self._buffer is not None
        return message.views(self._buffer)


class IpcSender(Sender):
    in_flight = 1
    _buffer: Tensor | None = None

    def open(self) -> None:
        self.give_receivers(IpcReceiver)

    def send(self, bucket: Bucket, deliver: Deliver) -> list[Any]:
        layout = Layout.of(bucket)
        if self._buffer is None or len(self._buffer) < layout.size:
            self.close()
            ((rebuild, arguments),) = ray.get(self.call_receivers("share", layout.size))
            self._buffer = rebuild(*arguments)
        layout.fill(self._buffer, bucket)
        finish_copies(self.device)
        return deliver(layout)

    def rest(self) -> None:
        if self.device == "cuda":  # on CPUs, fresh pages would cost several times the copy
            self.close()

    def close(self) -> None:
        if self._buffer is not None:
            self._buffer = None
            ray.get(self.call_receivers("release"))
