"""Measures what loading a model adds to each rank's peak memory, when ranks read their shards and when each reads all.

Run from the repository's root, on Linux: python -m benchmarks.loading [MODEL] [--ranks 4]. Memory is the resident set,
so it counts mapped files, and the shard itself, which a job on GPUs does not keep on the host.
"""

import argparse
import os
import tempfile
import time
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from curricle_trainers import distributed
from curricle_trainers.models import loading
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training import weights

STARTS: dict[str, list[weights.Trained]] = {
    "as published": [],
    "warm start": [("full-1", LoraSettings())],
    "warm start from LoRA": [("adapter-1", LoraSettings(rank=32))],
}


def memory(field: str) -> int:
    """Returns one of this process's sizes, in bytes."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def save_warm_starts(_: int, runtime: Runtime, folder: Path) -> None:
    for state, lora in (stage for stages in STARTS.values() for stage in stages):
        trainable = Policy(loading.load_model(runtime, "float32"), runtime, lora, 0).trainable()
        for parameter in trainable.values():
            parameter.data = parameter.data + 0.01
        checkpoints.save(Store(folder), state, {WEIGHTS: trainable}, {})


def load(rank: int, ranks: int, runtime: Runtime, folder: Path, start: str, whole: bool, results: Any) -> None:
    dist.init_process_group(
        "gloo", f"file://{folder}/meeting-{list(STARTS).index(start)}-{whole}", world_size=ranks, rank=rank
    )
    if whole:  # it loads as a lone rank does, and is then sharded
        loading.distributed = weights.distributed = SimpleNamespace(world_size=lambda: 1)  # type: ignore[attr-defined, assignment]
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before, began = memory("VmRSS"), time.process_time()
    model = weights.merged_model(Store(folder), runtime, "float32", *STARTS[start])
    policy = Policy(model, runtime, LoraSettings(), 0).shard()
    added, seconds = memory("VmHWM") - before, time.process_time() - began
    results.put((added, seconds, (rank, checksum(policy))))
    dist.destroy_process_group()


def checksum(policy: Policy) -> int:
    total = 0
    for parameter in policy.parameters():
        total = zlib.crc32(distributed.local(parameter).numpy(), total)
    return total


def main(runtime: Runtime, ranks: int, folder: Path) -> None:
    size = 4 * sum(parameter.numel() for parameter in loading.empty_model(runtime.model, None).parameters())
    torch.multiprocessing.start_processes(save_warm_starts, (runtime, folder), start_method="fork")
    results = torch.multiprocessing.get_context("fork").SimpleQueue()
    print(f"{runtime.model} is {size / 2**20:.0f} MiB in float32. The most that any of {ranks} ranks takes:")
    print(f"{'':22}{'reads':8}{'MiB':>6}{'of the model':>14}{'CPU-seconds':>13}")
    for start in STARTS:
        shards = []
        for whole in (True, False):
            arguments = (ranks, runtime, folder, start, whole, results)
            torch.multiprocessing.start_processes(load, arguments, ranks, start_method="fork")
            added, seconds, checksums = zip(*(results.get() for _ in range(ranks)), strict=True)
            figures = f"{max(added) / 2**20:6.0f}{max(added) / size:14.2f}{max(seconds):13.1f}"
            print(f"{start:22}{'all' if whole else 'shard':8}{figures}", flush=True)
            shards.append(sorted(checksums))
        if shards[0] != shards[1]:
            raise SystemExit("the two ways gave the ranks different weights")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--ranks", type=int, default=4)
    options = parser.parse_args()
    if options.ranks < 2:
        parser.error("--ranks must be 2 or more")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Runtime(options.model), options.ranks, Path(scratch))
