"""Holds the estimate by which jobs are sized to the peak that the allocator reports."""

import json
from contextlib import nullcontext
from pathlib import Path

import torch

from benchmarks.gpu.bench import TEMPLATE_TOKENS, apart, path_fault, runtime_of, spec_of, train
from curricle_trainers.models.memory import estimate
from curricle_trainers.models.sizes import dims_of

from tests.support.peak import Peak

GB = 2**30
RATIOS = (1.0, 1.5)
"""Below, a job may run out of memory. Above, it wastes its GPU."""
JOBS = {
    "SFT with LoRA": {"algorithm": {"name": "sft", "group_size": 1}, "lora": {"rank": 32}},
    "GRPO": {},
    "PPO with KL": {"algorithm": {"name": "ppo", "kl_coef": 0.01}},
}


def measure(bench, case):
    # The second step is the first with the optimiser's state. The cache is one that the batch fills.
    settings = bench.settings(
        JOBS[case], {"train": {"max_steps": 2}, "rollout": {"cache_gb": 4 if bench.real else 1e-4}}
    )
    with nullcontext() if bench.real else Peak() as counted:
        _, verdicts = train(bench, settings)
    peak = torch.cuda.max_memory_allocated() if bench.real else counted.bytes
    spec, dims = spec_of(settings), dims_of(json.loads(Path(bench.model(), "config.json").read_text()))
    expected = estimate(dims, spec.config, runtime_of(spec, bench.device), 1, bench.tokens + TEMPLATE_TOKENS).peak
    ratio, fault = expected / peak, path_fault(verdicts)
    # SFT makes no rollout here, for which the estimate keeps room. A tiny model's bytes are mostly overheads.
    if bench.real and (ratio < RATIOS[0] or (ratio > RATIOS[1] and "SFT" not in case)):
        fault = fault or f"the estimate is {ratio:.2f} times the peak, and should be {RATIOS[0]} to {RATIOS[1]}"
    reserved = torch.cuda.max_memory_reserved() / GB if bench.real else None
    return {"peak_gb": peak / GB, "reserved_gb": reserved, "estimate_gb": expected / GB, "ratio": ratio, "fault": fault}


def check(bench):
    bench.model()
    yield from apart(bench, measure, JOBS, together=len(JOBS) if bench.roomy else 1)
