"""The actor that holds a rollout engine."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from curricle.cluster.environment import first_imports, limit_torch, log_to, prepare
from curricle.cluster.protocol import ClusterSetup
from curricle.scheduling.resources import JobResources
from curricle_trainers.engines.base import Completion, Engine, Request, Sampling, start_engine
from curricle_trainers.runtime import Runtime

REPORT_SECONDS = 0.5


class RolloutWorker:
    """An engine in a process of its own, which a rank calls through `RemoteEngine`."""

    def __init__(self, size: JobResources, setup: ClusterSetup, runtime: Runtime, visible_gpus: str | None) -> None:
        """`visible_gpus` is that of the rank whose GPU it shares, if it has none of its own."""
        prepare(size.threads, setup.secrets)
        if visible_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
        self._size, self._runtime = size, runtime
        self._engine: Engine | None = None

    def begin(self, log: Path) -> None:
        """Readies the engine for a job that logs to `log`. It starts only for the first."""
        log_to(log)
        print(f"Process {os.getpid()}, GPU {os.environ.get('CUDA_VISIBLE_DEVICES', '')!r}", flush=True)
        with first_imports():
            device = limit_torch(self._size.threads, self._size.gpus)
            self._engine = self._engine or start_engine(replace(self._runtime, device=device))

    def load_weights(self, weights: list[tuple[str, Any]], version: str | None) -> None:
        assert self._engine
        self._engine.load_weights(weights, version)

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
