"""A rank's handle on rollout workers, with the interface of an engine."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import ray
from torch import Tensor

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.models.tokens import with_pixels

BUCKET_BYTES = 2**29


class RemoteEngine:
    """An `Engine` that spreads its requests over rollout workers."""

    def __init__(self, workers: list[Any]) -> None:
        self._workers, self.replicas = workers, len(workers)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Sends weights through host memory, in buckets. Until the last has arrived, the workers have no version."""
        bucket: list[tuple[str, Tensor]] = []
        size = 0
        for name, tensor in weights:
            if size >= BUCKET_BYTES:
                self._send(bucket, None)
                bucket, size = [], 0
            bucket.append((name, tensor.to("cpu", copy=True)))  # pickling a view would send all that it views
            size += tensor.nbytes
        self._send(bucket, version)

    def _send(self, bucket: list[tuple[str, Tensor]], version: str | None) -> None:
        shared = ray.put(bucket)
        ray.get([worker.load_weights.remote(shared, version) for worker in self._workers])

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
