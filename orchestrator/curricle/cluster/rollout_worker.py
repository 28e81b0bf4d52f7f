"""The actor that holds a rollout engine."""

import os
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from curricle.cluster.environment import first_imports, limit_torch, log_to, prepare, set_expandable_segments
from curricle.cluster.protocol import ClusterSetup
from curricle.scheduling.resources import JobResources
from curricle_trainers.engines.base import ENGINES, Completion, Engine, Request, Sampling, SleepingEngine, start_engine
from curricle_trainers.runtime import Runtime

if TYPE_CHECKING:
    from curricle.cluster.transports.base import Receiver

REPORT_SECONDS = 0.5


class RolloutWorker:
    """An engine in a process of its own, which a rank calls through `RemoteEngine`."""

    def __init__(self, size: JobResources, setup: ClusterSetup, runtime: Runtime, visible_gpus: str | None) -> None:
        """`visible_gpus` is that of the rank whose GPU it shares, if it has none of its own."""
        prepare(size.threads, setup.secrets)
        if size.gpus:
            set_expandable_segments(False)  # they suit neither CUDA IPC nor vLLM's sleep
        if visible_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
        self._size, self._runtime = size, runtime
        self._engine: Engine | None = None
        self._receiver: Receiver | None = None
        self._published = True

    def begin(self, log: Path) -> None:
        """Readies the engine for a job that logs to `log`. It starts only for the first."""
        log_to(log)
        print(f"Process {os.getpid()}, GPU {os.environ.get('CUDA_VISIBLE_DEVICES', '')!r}", flush=True)
        with first_imports():
            device = limit_torch(self._size.threads, self._size.gpus)
            self._runtime = replace(self._runtime, device=device)
            self._engine = self._engine or start_engine(self._runtime)

    def holds_published(self) -> bool:
        """Returns whether the engine still has the weights that it read when it started."""
        return self._published

    def open_receiver(self, kind: type["Receiver"]) -> None:
        """Takes weights by this kind of transport from now on."""
        self._receiver = kind(self._runtime.device)

    def call_receiver(self, method: str, *arguments: object) -> Any:
        """Passes on a call from the transport's other end."""
        return getattr(self._receiver, method)(*arguments)

    def load_bucket(self, message: Any) -> None:
        """Gives the engine some of its weights, and returns once the transport may use their memory again."""
        from curricle.cluster.transports.base import finish_copies

        assert self._engine and self._receiver
        bucket, self._published = self._receiver.receive(message), False
        if not ENGINES[self._runtime.engine].copies_weights:
            bucket = [(name, tensor.to(self._runtime.device, copy=True)) for name, tensor in bucket]
        self._engine.load_weights(bucket, None)
        finish_copies(self._runtime.device)

    def checksums(self, message: Any) -> list[tuple[object, ...]]:
        """Returns what a bucket holds, in short, and loads none of it."""
        import torch

        assert self._receiver
        return [
            (name, str(tensor.dtype), *tensor.shape, zlib.crc32(tensor.view(torch.uint8).cpu().numpy().data))
            for name, tensor in self._receiver.receive(message)
        ]

    def set_version(self, version: str | None) -> None:
        """Names the weights that the engine now has."""
        assert self._engine
        self._engine.load_weights((), version)

    def sleep(self) -> None:
        """Frees the engine's weights and cache."""
        self._published = False
        cast(SleepingEngine, self._engine).sleep()

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields what has finished every `REPORT_SECONDS`, even if nothing has, as a sign of progress."""
        assert self._engine
        waiting, sent = [], time.monotonic()
        for finished in self._engine.generate(requests, sampling):
            waiting += finished
            if time.monotonic() - sent > REPORT_SECONDS:
                yield waiting
                waiting, sent = [], time.monotonic()
        yield waiting
