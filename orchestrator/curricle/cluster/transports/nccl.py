"""`nccl_sync`: a rank broadcasts each bucket to its engines, which have GPUs of their own.

They form a group apart from FSDP's and from vLLM's. On pretend GPUs it is gloo's. It has not run on a GPU.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

import ray
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous as meet

from curricle.cluster.transports.base import Bucket, Deliver, Layout, Receiver, Sender, finish_copies

log = logging.getLogger("curricle_trainers")

JOIN_SECONDS = 120.0
"""How long a group may take to form and make its first broadcast, and to end."""
FOREVER = timedelta(days=7)
"""NCCL's own timeout ends the process. A later hang is the trainable's to detect."""


def _in_time(work: Callable[[], None]) -> None:
    """Does work that may block for ever, and raises TimeoutError if it seems to. Its thread is then left behind."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(JOIN_SECONDS)
    if not outcome.done():
        raise TimeoutError(f"the rank and its engines did not reach each other in {JOIN_SECONDS:g} s")
    outcome.result()


class Group:
    """One process's place among a rank, which is member 0, and its engines."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._backend: Any = None

    def join(self, rendezvous: str, member: int, members: int) -> None:
        """Meets the others. NCCL connects at the first collective, so this makes one."""

        def connect() -> None:
            store, _, _ = next(meet(rendezvous, member, members, timeout=timedelta(seconds=JOIN_SECONDS)))
            if self._device == "cuda":
                options = dist.ProcessGroupNCCL.Options()
                options._timeout = FOREVER
                self._backend = dist.ProcessGroupNCCL(store, member, members, options)
            else:
                self._backend = dist.ProcessGroupGloo(store, member, members, FOREVER)
            self.broadcast(self.buffer(2**20))
            finish_copies(self._device)

        _in_time(connect)

    def buffer(self, size: int) -> Tensor:
        """Returns `size` bytes on this process's device."""
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def broadcast(self, buffer: Tensor) -> None:
        """Copies the rank's buffer into the engines'.

        On a GPU, `wait` only puts later work after it. That keeps it from overlapping FSDP's collectives, with which
        it could deadlock.
        """
        options = dist.BroadcastOptions()
        options.rootRank = 0
        self._backend.broadcast([buffer], options).wait()

    def leave(self) -> None:
        """Ends this member's part, and any broadcast that is stuck."""
        backend, self._backend = self._backend, None
        if backend is not None and self._device == "cuda":
            try:
                _in_time(backend.abort)
            except Exception:  # the job has no more use for the group
                log.exception("The group for weight sync did not end")


class NcclReceiver(Receiver):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._group = Group(device)
        self.join, self.leave = self._group.join, self._group.leave

    def receive(self, message: Layout) -> Bucket:
        buffer = self._group.buffer(message.size)
        self._group.broadcast(buffer)
        return message.views(buffer)


class NcclSender(Sender):
    def __init__(self, workers: list[Any], device: str, rendezvous: str) -> None:
        """`rendezvous` is an unused address, as `init_process_group` takes them."""
        super().__init__(workers, device)
        self._group, self._rendezvous = Group(device), rendezvous

    def open(self) -> None:
        self.give_receivers(NcclReceiver)
        members = 1 + len(self.workers)
        joined = [
            worker.call_receiver.remote("join", self._rendezvous, member, members)
            for member, worker in enumerate(self.workers, 1)
        ]
        self._group.join(self._rendezvous, 0, members)
        ray.get(joined)

    def send(self, bucket: Bucket, deliver: Deliver) -> list[Any]:
        layout = Layout.of(bucket)
        layout.fill(buffer := self._group.buffer(layout.size), bucket)
        loaded = deliver(layout)
        self._group.broadcast(buffer)
        return loaded

    def close(self) -> None:
        left = self.call_receivers("leave")
        self._group.leave()
        ray.wait(left, num_returns=len(left))
