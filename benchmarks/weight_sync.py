"""Measures the CPU-seconds, over all processes, that it takes to send a GiB of weights to a real vLLM.

Run from the repository's root, on CPUs: .venv-vllm/bin/python -m benchmarks.weight_sync [MODEL]. This process is the
rank. A job's engine gets weights through shared memory if it is beside its rank, and else through the object store.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from curricle.cluster.environment import prepare
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.rollout_worker import RolloutWorker
from curricle.cluster.tune_process import private_ray
from curricle.scheduling.resources import JobResources
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings

ROUNDS = 5
PAUSE_SECONDS = 2
"""Stands for the step between two syncs, during which Ray frees the last one's objects."""


def cpu_seconds() -> float:
    """Returns the CPU time of this process and of all of Ray's."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def report(label: str, sync: Callable[[], None], gibibytes: float) -> None:
    costs = []
    for _ in range(1 + ROUNDS):
        time.sleep(PAUSE_SECONDS)
        began = cpu_seconds()
        sync()
        costs.append((cpu_seconds() - began) / gibibytes)
    print(f"{label:34} {statistics.median(costs[1:]):6.2f} {max(costs[1:]):6.2f} {costs[0]:6.2f}", flush=True)


def main(runtime: Runtime, home: Path) -> None:
    import ray

    from curricle.cluster.remote_engine import RemoteEngine
    from curricle.cluster.transports.cuda_ipc import IpcSender
    from curricle_trainers import fast_paths
    from curricle_trainers.models.loading import load_model
    from curricle_trainers.models.policy import Policy

    class Worker(RolloutWorker):
        def load_pickled(self, weights: Any) -> None:
            assert self._engine
            self._engine.load_weights(weights, None)

    worker: Any = ray.remote(Worker).remote(JobResources(1, 0, 1, 0), ClusterSetup(NodeRequirements("")), runtime, None)
    begun = [worker.begin.remote(home / "engine.log")]
    policy = Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).shard()
    gibibytes = sum(tensor.nbytes for _, tensor in policy.weights()) / 2**30

    def send(engine: RemoteEngine, network: Policy) -> None:
        engine.load_weights(network.weights(frozen=False), "new")

    def send_pickled() -> None:
        copies = [(name, tensor.clone()) for name, tensor in policy.weights()]
        ray.get(worker.load_pickled.remote(ray.put(copies)))

    print(f"{f'CPU-seconds a GiB, of {gibibytes:.2f}':34} median  worst  first")
    transports: dict[str, Any] = {
        "shared memory": ("cuda_ipc", IpcSender([worker], "cpu")),
        "object store": None,
    }
    for label, fast in transports.items():
        engine = RemoteEngine([worker], runtime, begun, fast)
        engine.connect()
        if fast_paths.notices:
            raise SystemExit(str(fast_paths.notices))
        report(label, partial(send, engine, policy), gibibytes)
        engine.close()
    report("pickled tensors", send_pickled, gibibytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        import huggingface_hub.constants  # noqa: F401 (it finds the cache before Ray gets a home of its own)

        os.environ.update(private_ray(Path(scratch)), RAY_USAGE_STATS_ENABLED="0")
        prepare(1, {})
        import ray

        with ray.init("local", num_cpus=1, include_dashboard=False, log_to_driver=False, _temp_dir=scratch):
            main(Runtime(model, engine="vllm", cache_bytes=2**28), Path(scratch))
