"""Holds tiny models on the GPU to the CPU's results, through a resume, and each fast path to its own check.

Responses follow from their seeds alone, so both devices train on the same tokens in either precision.
"""

import os
from functools import partial
from importlib.util import find_spec
from random import Random

from benchmarks.gpu.bench import MOST_GAP, STEPS, apart, merged, path_fault, train
from curricle_trainers.engines.base import Completion, start_engine

from tests.support.tiny import FAMILIES, build_model

VISION = "qwen2_5_vl"
TOLERANCES = {"float32": 2e-3, "bfloat16": 0.1}
COMPARED = {"sft": ("loss", "grad_norm"), "ppo": ("grad_norm", "critic_grad_norm", "value_loss", "logprob_gap")}
"""A scripted engine's log-probs are 0, so `logprob_gap` is the trainer's mean -log p."""
WORK = {
    "dataset": {"name": "letters", "options": {"prompt": 40, "target": 24}},
    "train": {"lr": 1e-4, "batch_size": 4, "max_steps": STEPS, "micro_batch_tokens": 256},
    "rollout": {"max_tokens": 32, "cache_gb": 0.1},
}
ALGORITHMS = {
    "sft": {"algorithm": {"name": "sft"}, "lora": {"rank": 8}},
    "ppo": {"algorithm": {"name": "ppo", "group_size": 4, "kl_coef": 0.01, "critic_lr": 1e-4}},
}
IMAGES = {"dataset": {"name": "find_control", "options": {}, "train_size": 8}, "prompt": {"max_pixels": 20_000}}
CUDA_PATHS = ("varlen_attention", "flex_attention", "compile", "fused_logprobs")


def scripted(runtime):
    """Returns an engine that makes its responses up."""

    def generate(requests, sampling):
        for request in requests:
            rng = Random(request.seed)
            tokens = tuple(rng.randrange(5, 260) for _ in range(rng.randint(1, request.max_tokens)))
            yield [Completion(request.id, tokens, [0.0] * len(tokens), False, versions[-1])]

    def load_weights(weights, version, load):
        versions.append(version)
        load(weights, version)

    engine, versions = start_engine(runtime), []
    engine.generate, engine.load_weights = generate, partial(load_weights, load=engine.load_weights)
    return engine


def agree(bench, case):
    family, precision = case.split()
    model = {"model": {"name": str(build_model(bench.scratch / case, family))}}
    base, own = merged(WORK, model, IMAGES if family == VISION else {}), {"train": {"precision": precision}}
    figures, verdicts, faults = {}, {}, []
    for algorithm in ["sft"] if family == VISION else ALGORITHMS:
        settings = merged(base, ALGORITHMS[algorithm])
        expected, _ = train(bench, settings, "cpu", scripted)
        found, checked = train(bench, merged(settings, own), engine=scripted, resume=True)
        pairs = [(a[name], b[name]) for a, b in zip(found, expected, strict=True) for name in COMPARED[algorithm]]
        figures[algorithm] = gap = max(abs(ours - theirs) / abs(theirs) for ours, theirs in pairs)
        if not gap < TOLERANCES[precision]:
            faults.append(f"{algorithm} differs from the CPU's by {gap:.2%}")
        verdicts |= checked
        faults.append(path_fault(checked))
    if family != VISION:  # the real engine, at a rate at which stale weights would show
        steps, _ = train(bench, merged(base, own, ALGORITHMS["ppo"], {"train": {"lr": 1e-2, "max_steps": 2}}))
        figures["engine"] = gap = max(step["logprob_gap"] for step in steps)
        if not gap < (MOST_GAP if precision == "bfloat16" else TOLERANCES[precision]):
            faults.append(f"the engine's log-probs differ from the trainer's by {gap:.3g}")
    passed = " ".join(name for name, verdict in verdicts.items() if verdict)
    return figures | {"fast_paths": passed, "fault": next(filter(None, faults), None)}


def check(bench):
    images = bool(find_spec("PIL"))
    families = [*FAMILIES, *[VISION] * images] if bench.real else ["gemma2", *[VISION] * images]
    cases = [f"{family} bfloat16" for family in families] + ["qwen3 float32"]
    together, used = max(1, (os.cpu_count() or 1) // 2) if bench.real else 1, set()
    for row in apart(bench, agree, cases, together):
        used |= set(row.get("fast_paths", "").split())
        yield row
    if not images:
        yield {"case": VISION, "skipped": "it needs Pillow"}
    if bench.real and (unused := [name for name in CUDA_PATHS if name not in used]):
        yield {"case": "fast paths", "fault": f"no model has passed the check of {', '.join(unused)}"}
