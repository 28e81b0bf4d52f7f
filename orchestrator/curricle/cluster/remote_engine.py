"""A rank's handle on rollout workers, with the interface of an engine."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import ray
import torch
from torch import Tensor

from curricle.cluster.transports.base import Bucket, Deliver, Sender, buckets
from curricle.cluster.transports.object_store import ObjectStoreSender
from curricle_trainers import fast_paths
from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.models.tokens import with_pixels
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import FastPath

log = logging.getLogger("curricle_trainers")


class RemoteEngine:
    """A `DetachedEngine` for one job, which spreads its requests over this rank's rollout workers, if it has any."""

    def __init__(
        self, workers: list[Any], runtime: Runtime, begun: list[Any], fast: tuple[FastPath, Sender] | None = None
    ) -> None:
        """`begun` are the futures of the workers' being ready. `fast` is the transport to try before the plain one."""
        self._workers, self.replicas = workers, len(workers)
        self._runtime, self._begun, self._fast = runtime, begun, fast
        self._sender: Sender | None = None

    def connect(self) -> bool:
        """Waits for the workers, and chooses a transport. Returns whether they hold the published weights."""
        if not self._sender:
            ray.get(self._begun)
            self._sender = self._choose_sender()
        return all(ray.get([worker.holds_published.remote() for worker in self._workers]))

    def close(self) -> None:
        """Frees the transport, and leaves the workers to the next job."""
        if self._sender:
            self._sender.close()

    def sleep(self) -> None:
        """Returns once the engines have freed their weights and caches."""
        ray.get([worker.sleep.remote() for worker in self._workers])

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Sends weights in buckets. Until the last has arrived, the workers have no version."""
        assert self._sender, "`connect` comes first"
        torch.cuda.empty_cache()  # an engine on this GPU needs the memory that training has left in torch's cache
        if self._workers:
            _stream(self._sender, buckets(weights), self._deliver_to("load_bucket"))
        torch.cuda.empty_cache()
        ray.get([worker.set_version.remote(version) for worker in self._workers])

    def _deliver_to(self, method: str) -> Deliver:
        return lambda message: [getattr(worker, method).remote(message) for worker in self._workers]

    def _choose_sender(self) -> Sender:
        plain = ObjectStoreSender(self._workers, self._runtime.device)
        if self._fast:
            name, fast = self._fast
            if fast_paths.passes(name, self._runtime, lambda: self._compare(plain, fast)):
                log.info("Weights travel by %s", name)
                return fast
            if name not in self._runtime.turned_off:
                fast.close()
        log.info("Weights travel by the object store")
        plain.open()
        return plain

    def _compare(self, plain: Sender, fast: Sender) -> None:
        """Raises unless the workers get the same bytes by both. It leaves `fast` open."""
        if not self._workers:
            return
        trial, arrived = _trial_buckets(self._runtime.device), []
        for sender in (plain, fast):
            sender.open()
            arrived.append(_stream(sender, trial, self._deliver_to("checksums")))
        if arrived[0] != arrived[1]:
            raise ValueError("an engine received other bytes than by the object store")

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields completions as the workers finish them. All samples of one prompt go to one worker."""
        places = {prompt: i for i, prompt in enumerate(dict.fromkeys(request.prompt for request in requests))}
        # A worker may be on another machine. A group's requests share one prompt, so its image is pickled once.
        sent = [with_pixels(prompt) for prompt in places]
        placed = [(places[request.prompt], request) for request in requests]
        streams = [
            worker.generate.remote([replace(r, prompt=sent[n]) for n, r in placed if n % self.replicas == i], sampling)
            for i, worker in enumerate(self._workers)
        ]
        while streams:
            stream = ray.wait(streams)[0][0]
            if (report := next(stream, None)) is None:
                streams.remove(stream)
            else:
                yield ray.get(report)


def _stream(sender: Sender, sent: Iterable[Bucket], deliver: Deliver) -> list[Any]:
    """Sends buckets, as many at a time as the transport allows. Returns the workers' replies, once all have come."""
    flying: deque[list[Any]] = deque()
    replies = []
    for bucket in sent:
        if len(flying) == sender.in_flight:
            replies += ray.get(flying.popleft())
        flying.append(sender.send(bucket, deliver))
        del bucket  # or it would be held while the next is gathered
    while flying:
        replies += ray.get(flying.popleft())
    sender.rest()
    return replies


def _trial_buckets(device: str) -> list[Bucket]:
    """Returns random tensors of awkward sizes, in buckets that make a buffer grow and then be used again."""
    generator = torch.Generator().manual_seed(0)

    def random(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    return [
        [("odd", random(torch.bfloat16, 7)), ("transposed", random(torch.float32, 1001, columns).T)]
        for columns in (3, 1024, 1024, 5)
    ]
