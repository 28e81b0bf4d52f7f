"""On two GPUs: two ranks must train as one does, and an engine on its own GPU must get its weights by NCCL."""

from importlib.util import find_spec

from benchmarks.gpu.sweeps import MOVING, run

TOLERANCE = 0.05
SFT = {"algorithm.name": "sft", "train.lr": 1e-5, "rollout.engine": "torch"}


def check(bench):
    engine = "vllm" if find_spec("vllm") else "torch"
    trials = {
        "one": SFT | {"resources.gpus": 1},
        # One more step makes it another trial, since `resources` is not in the id.
        "two": SFT | {"resources.workers": 2, "train.max_steps": 4},
        "apart": {"rollout.engine": engine, "resources.workers": 1, "resources.rollout_workers": 1},
    }
    found = run(bench, bench.settings(MOVING), trials, gpus=2)
    one, two = found["one"], found["two"]
    pairs = [pair for name in ("loss", "grad_norm") for pair in zip(one.series(name), two.series(name), strict=False)]
    gap = max(abs(ours / theirs - 1) for theirs, ours in pairs)
    fault = None if gap < TOLERANCE else f"they differ from one rank by {gap:.2%}"
    speed_up = one.series("seconds")[-1] / two.series("seconds")[-1]
    yield {"case": "2 ranks", "difference": gap, "speed_up": speed_up, "fault": fault}
    yield found["apart"].row(f"{engine} on its own GPU", "Weights travel by nccl_sync")
