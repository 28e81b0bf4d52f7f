"""Trains with vLLM beside the rank: it must sleep, take its weights by CUDA IPC, and sample as the trainer scores."""

from benchmarks.gpu.sweeps import MOVING, run

SLEEPS = "sleep has passed its check"


def check(bench):
    base = bench.settings(MOVING, {"rollout": {"engine": "vllm"}, "resources": {"gpus": 1}})
    (outcome,) = run(bench, base, {"vllm": {"seed": 0}}).values()
    yield outcome.row("GRPO", "Weights travel by cuda_ipc", *[SLEEPS] * bench.real)
