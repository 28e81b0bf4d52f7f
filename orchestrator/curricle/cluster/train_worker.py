"""The actor that is one FSDP rank. It outlives a job, so the next one finds it warm."""

import logging
import os
import socket
from dataclasses import replace
from datetime import timedelta
from typing import Any

import ray

from curricle.cluster.environment import (
    close_log,
    first_imports,
    limit_torch,
    log_to,
    prepare,
    release_memory,
    use_interface_of,
)
from curricle.cluster.failures import classify
from curricle.cluster.health import check_node
from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.scheduling.resources import JobResources, JobResult
from curricle_datasets.core import plugins
from curricle_trainers.engines.base import Engine, start_engine
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.storage.files import local_input

log = logging.getLogger("curricle_trainers")


class TrainWorker:
    """`run` occupies one thread, and `poll` answers on another."""

    def __init__(self, index: int, size: JobResources, site: ClusterSetup) -> None:
        prepare(size.threads, site.secrets)
        self._address = ray.util.get_node_ip_address()
        use_interface_of(self._address)
        # A node may have joined since the run began.
        self._faults = [f for f in check_node(site.needs, 0).findings if f.remedy] if site.address else []
        self._index, self._size, self._heartbeat = index, size, Heartbeat()
        self._engine: tuple[Runtime, Engine] | None = None
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.setLevel(logging.INFO)
        log.propagate = False

    def visible_gpus(self) -> str:
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def rendezvous_address(self) -> str:
        six = ":" in self._address
        with socket.create_server((self._address, 0), family=socket.AF_INET6 if six else socket.AF_INET) as free:
            return f"tcp://{f'[{self._address}]' if six else self._address}:{free.getsockname()[1]}"

    def reset(self) -> None:
        self._heartbeat = Heartbeat()

    def poll(self, stop: bool) -> Heartbeat:
        self._heartbeat.stop = stop
        return self._heartbeat

    def run(self, order: JobRequest, rendezvous: str, engines: list[Any] | None, begun: list[Any]) -> JobResult:
        """`engines` are the actors that this rank feeds. With None, it has an embedded one.

        `begun` are their futures of being ready for this order.
        """
        process = f"rank{self._index}"
        if self._faults:
            return JobResult("unfit_node", self._faults[0].about(f"{socket.gethostname()} ({self._address})"))
        try:
            log_to(order.log / f"{process}.log")
            self._run(order, rendezvous, engines, begun)
        except Exception as error:
            outcome = classify(error, order.job.folder, process, self._heartbeat.evaluating)
            if outcome.kind != "stopped":
                log.exception("The job failed")
            return outcome
        finally:
            close_log()
        release_memory()
        return JobResult("done")

    def _run(self, order: JobRequest, rendezvous: str, engines: list[Any] | None, begun: list[Any]) -> None:
        with first_imports():
            share = min(1.0, self._size.gpus)
            device = limit_torch(self._size.threads, max(share / 4, share - order.engine_share))
            from curricle.cluster.remote_engine import RemoteEngine
            from curricle_trainers.data.problems import forget_problems
            from curricle_trainers.training.loop import run_job

        job = replace(order.job, runtime=replace(order.job.runtime, device=device))
        log.info(
            "Process %d on %s of %s, threads %d, GPU %r",
            os.getpid(),
            device,
            socket.gethostname(),
            self._size.threads,
            self.visible_gpus(),
        )
        log.info("%s", job.runtime)
        if plugins.loaded != (wanted := [local_input(path) for path in job.plugins]):
            plugins.load_plugins(wanted)
            forget_problems()
        if self._size.workers > 1:
            self._join(rendezvous, device)
        if engines is not None:
            self._engine = None
            ray.get(begun)
            run_job(job, RemoteEngine(engines) if engines else None, self._heartbeat)
            return
        if not self._engine or self._engine[0] != job.runtime:
            self._engine = None
            self._engine = job.runtime, start_engine(job.runtime)
        run_job(job, self._engine[1], self._heartbeat)

    def _join(self, rendezvous: str, device: str) -> None:
        import torch.distributed as dist

        from curricle_trainers.distributed import backend

        if not dist.is_initialized():
            forever = timedelta(days=7)  # hangs are the coordinator's to judge
            dist.init_process_group(backend(device), rendezvous, forever, self._size.workers, self._index)
