"""Checks the trainer's CUDA path with no Ray and no download: python -m benchmarks.gpu_check [PART ...]

`agreement` holds tiny models on the GPU to the CPU's results. `memory` and `speed` train random weights in
Qwen3-0.6B's shape, in bfloat16: the first beside the estimate, the second alone and with several trials on the card.
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import torch
from transformers import logging

from curricle_trainers.engines.base import start_engine
from curricle_trainers.models.memory import estimate
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.training.loop import run_job
from curricle_trainers.trial.job import Job

from tests.support.lab import picture_spec, series, toy_spec
from tests.support.tiny import FAMILIES, VISION_FAMILIES, build_model

QWEN3 = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
    "initializer_range": 0.02,
}
STEPS = 3
WORK = {
    "train": {"lr": 1e-6, "batch_size": 16, "max_steps": STEPS},
    "algorithm": {"group_size": 8, "entropy_coef": 0.001},  # so that no sample is skipped
    "rollout": {"max_tokens": 256, "cache_gb": 4},
}
JOBS = {"GRPO": {}, "GRPO with LoRA": {"lora.rank": 32}, "PPO with KL": {"algorithm": "ppo", "algorithm.kl_coef": 0.01}}
PROMPT_TOKENS = 27

logging.disable_progress_bar()


def train(spec, folder, device, ends=(STEPS,)):
    runtime = Runtime.of(spec.config, spec.config.model.name, device)
    for end in ends:
        run_job(Job(spec, end, {}, folder, runtime), start_engine(runtime), Heartbeat())
    return runtime


def apart(function, cases):
    """All at once, each in a process of its own."""
    with ProcessPoolExecutor(len(cases), get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*cases, strict=True)))


def agree(family, root):
    """The largest relative difference of a gradient's norm from the CPU's, and the engine's gap from the trainer."""
    torch.set_num_threads(2)
    model, found = str(build_model(root / family, family)), {"family": family}
    make = picture_spec if family in VISION_FAMILIES else toy_spec
    for precision in ("float32", "bfloat16"):
        for algorithm in ("sft", "ppo"):
            settings = {"algorithm.name": algorithm, "train.max_steps": STEPS, "train.lr": 1e-4}
            expected, gpu = root / f"{family}-cpu", root / f"{family}-{precision}"
            train(spec := make(model, settings), expected, "cpu")
            train(make(model, settings | {"train.precision": precision}), gpu, "cuda", ends=(1, STEPS))
            if algorithm == "ppo":
                found[f"{precision} logprob_gap"] = max(series(gpu, spec, "logprob_gap"))
            if algorithm == "sft" or precision == "float32":  # in bfloat16, RL draws other samples
                pairs = zip(series(gpu, spec, "grad_norm"), series(expected, spec, "grad_norm"), strict=True)
                found[f"{precision} {algorithm}"] = max(abs(ours / theirs - 1) for ours, theirs in pairs)
    return found | {"agrees": all(gap < (0.1 if "bfloat16" in name else 1e-3) for name, gap in list(found.items())[1:])}


def trial(model, job, out, barrier=None):
    torch.set_num_threads(2)
    spec = toy_spec(model, WORK | JOBS[job])
    if barrier:
        barrier.wait()
    runtime = train(spec, out, "cuda")
    shape = dims_of(json.loads((Path(model) / "config.json").read_text()))
    return {
        "job": job,
        "tokens_per_second": fmean(series(out, spec, "tokens_per_second")[1:]),
        "logprob_gap": max(series(out, spec, "logprob_gap")),
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
        "reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
        "estimate_gib": estimate(shape, spec.config, runtime, 1, PROMPT_TOKENS).peak / 2**30,
    }


def main(root, parts):
    print(torch.cuda.get_device_name(), "torch", torch.__version__, flush=True)
    if "agreement" in parts:
        results = apart(agree, [(family, root) for family in (*FAMILIES, *VISION_FAMILIES)])
        print(*map(json.dumps, results), sep="\n", flush=True)
        assert all(result["agrees"] for result in results)
    model = str(build_model(root / "large", "qwen3", **QWEN3)) if {"memory", "speed"} & set(parts) else None
    for result in apart(trial, [(model, job, root / job) for job in JOBS]) if "memory" in parts else ():
        print(json.dumps({name: value for name, value in result.items() if name != "tokens_per_second"}), flush=True)
    for count in (1, 4) if "speed" in parts else ():
        with get_context("spawn").Manager() as manager:
            barrier = manager.Barrier(count)
            results = apart(trial, [(model, "GRPO with LoRA", root / f"{count}-{i}", barrier) for i in range(count)])
        total = sum(result["tokens_per_second"] for result in results)
        print(json.dumps({"trials": count, "tokens_per_second": total}), flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device here.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or ("agreement", "memory", "speed"))
