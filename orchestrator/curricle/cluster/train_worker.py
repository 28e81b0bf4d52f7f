"""The actor that is one FSDP rank. It outlives a job, so the next one finds it warm."""

import logging
import os
import socket
import uuid
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import ray

from curricle.cluster.environment import (
    close_log,
    first_imports,
    limit_torch,
    log_to,
    prepare,
    release_memory,
    set_expandable_segments,
    use_interface_of,
)
from curricle.cluster.failures import classify
from curricle.cluster.health import check_node
from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.scheduling.resources import JobResources, JobResult
from curricle_datasets.core import plugins
from curricle_trainers.engines.base import DEFAULT_ENGINE, Engine, start_engine
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.settings import FastPath
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import local_input
from curricle_trainers.trial.normalize import is_rl

if TYPE_CHECKING:
    from curricle.cluster.transports.base import Sender

log = logging.getLogger("curricle_trainers")

SLOW_ENGINE = (
    "jobs on GPUs are sampling with the torch engine, which is much slower there than vLLM. "
    "Install curricle[vllm] on every node, and start a new folder: a folder keeps the engine that it began with"
)


class TrainWorker:
    """One rank of a job. `run` occupies one thread, and `poll` answers on another."""

    def __init__(self, index: int, size: JobResources, setup: ClusterSetup) -> None:
        prepare(size.threads, setup.secrets)
        if size.gpus:
            set_expandable_segments(True)
        self._address = ray.util.get_node_ip_address()
        use_interface_of(self._address)
        # A node may have joined since the run began.
        self._faults = [f for f in check_node(setup.requirements, 0).findings if f.remedy] if setup.address else []
        self._index, self._size, self._heartbeat = index, size, Heartbeat()
        self._attached = bool(setup.address)
        self._engine: tuple[Runtime, Engine] | None = None
        self._slow_engine = False
        self._failed_checks: dict[FastPath, str] = {}
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.setLevel(logging.INFO)
        log.propagate = False

    def visible_gpus(self) -> str:
        """Returns the GPUs that Ray assigned to this rank, for an engine that is to use them too."""
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def rendezvous_address(self) -> str:
        """Returns a free TCP address on this node, at which the ranks can form their process group."""
        ipv6 = ":" in self._address
        with socket.create_server((self._address, 0), family=socket.AF_INET6 if ipv6 else socket.AF_INET) as free:
            host = f"[{self._address}]" if ipv6 else self._address
            return f"tcp://{host}:{free.getsockname()[1]}"

    def reset(self) -> None:
        """Forgets the last job's heartbeat."""
        self._heartbeat = Heartbeat()

    def poll(self, stop: bool) -> Heartbeat:
        """Returns the running job's heartbeat, and passes on whether it should stop."""
        self._heartbeat.stop = stop
        return replace(self._heartbeat, notice=self._notice())

    def _notice(self) -> str | None:
        """Returns what the user should know of how the job is run, a line each."""
        notices = [self._heartbeat.notice, SLOW_ENGINE if self._slow_engine else None, *self._failed_checks.values()]
        return "\n".join(filter(None, notices)) or None

    def run(self, request: JobRequest, rendezvous: str, engines: list[Any] | None, begun: list[Any]) -> JobResult:
        """Runs this rank's part of a job, and returns how it ended.

        `engines` are the rollout workers that this rank feeds, or None if its engine runs in this process.
        `begun` are their futures of being ready for this job.
        """
        process = f"rank{self._index}"
        if self._faults:
            return JobResult("unfit_node", self._faults[0].about(f"{socket.gethostname()} ({self._address})"))
        try:
            log_to(layout.process_log_path(request.log, process))
            self._run(request, rendezvous, engines, begun)
        except Exception as error:
            result = classify(error, request.job.folder, process, self._heartbeat.evaluating)
            if result.kind != "stopped":
                log.exception("The job failed")
            return replace(result, notice=self._notice())
        finally:
            close_log()
        release_memory()
        return JobResult("done", notice=self._notice())

    def _run(self, request: JobRequest, rendezvous: str, engines: list[Any] | None, begun: list[Any]) -> None:
        with first_imports(hidden="sklearn"):  # MLflow installs it, and transformers would spend seconds on it
            fraction = min(1.0, self._size.gpus)
            own = max(fraction / 4, fraction - request.engine_fraction)
            device = limit_torch(self._size.threads, own, self._size.overhead)
            from curricle.cluster.remote_engine import RemoteEngine
            from curricle_trainers import fast_paths
            from curricle_trainers.data.problems import forget_problems
            from curricle_trainers.training.loop import run_job

        job = replace(request.job, runtime=replace(request.job.runtime, device=device))
        fast_paths.notices.clear()  # an earlier job's were of its own model and adapter
        self._failed_checks = fast_paths.notices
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
        config = job.spec.config
        samples = is_rl(config) or any(one.graded for own in job.evaluations.values() for one in own)
        by_default = (config.rollout.engine, job.runtime.engine) == ("auto", DEFAULT_ENGINE)
        self._slow_engine = bool(self._size.gpus) and samples and by_default
        if self._size.workers > 1:
            self._init_process_group(rendezvous, device)
        if engines is not None:
            self._engine = None
            remote = RemoteEngine(engines, job.runtime, begun, self._fast_transport(engines, device, rendezvous))
            run_job(job, remote, self._heartbeat)
            remote.close()  # after a job that raises, the workers are ended
            return
        if not self._engine or self._engine[0] != job.runtime:
            self._engine = None
            self._engine = job.runtime, start_engine(job.runtime)
        run_job(job, self._engine[1], self._heartbeat)

    def _fast_transport(self, engines: list[Any], device: str, rendezvous: str) -> "tuple[FastPath, Sender] | None":
        """Returns the transport that suits where the engines are. `rendezvous` is that of the ranks."""
        from curricle.cluster.transports.cuda_ipc import IpcSender
        from curricle.cluster.transports.nccl import NcclSender

        if not self._size.rollout_workers:
            return "cuda_ipc", IpcSender(engines, device)
        if not self._size.gpus:
            return None
        address = self.rendezvous_address() if self._attached else f"{rendezvous}-{uuid.uuid4().hex}"
        return "nccl_sync", NcclSender(engines, device, address)

    def _init_process_group(self, rendezvous: str, device: str) -> None:
        import torch.distributed as dist

        from curricle_trainers.distributed import backend

        if not dist.is_initialized():
            forever = timedelta(days=7)  # hangs are the trainable's to detect
            dist.init_process_group(backend(device), rendezvous, forever, self._size.workers, self._index)
