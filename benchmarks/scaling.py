"""How planning, orchestration and the trainer's memory grow: python -m benchmarks.scaling"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workload import MODEL
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings, OptimizerConfig
from curricle_trainers.training.learner import Learner, Sample
from curricle_trainers.training.sft import sft_update

from tests.support.peak import Peak
from tests.support.tiny import build_model


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "curricle", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def planning(trials):
    grid = [
        "grid.model=[a/b]",
        "grid.dataset=[linear_depth]",
        "grid.algorithm=[grpo, ppo]",
        "grid.capo.switch=[0, 0.2]",
    ]
    return seconds("plan", "curriculum_limits", *grid, f"grid.seed={list(range(trials // 20))}", "--json")


def orchestration(root, trials):
    """Trials of one step of a tiny model, which is nearly all overhead."""
    small = [f"base.model={root / 'tiny'}", "base.train={max_steps: 1, batch_size: 1}", "base.eval.max_tokens=1"]
    small += ["base.dataset={eval_levels: 1, eval_size: 1}", f"grid={{seed: {list(range(trials))}}}"]
    return seconds("run", "quickstart", *small, "--out", root / str(trials))


def memory(tokens):
    """GiB of tensors beyond the weights, while one response is trained."""
    runtime = Runtime(MODEL)
    learner = Learner(
        Policy(load_model(runtime, "float32"), runtime, LoraSettings(rank=8), 0).shard(), OptimizerConfig(), 1e-6
    )
    with Peak() as peak:
        sft_update(learner, [Sample((1, 2), tuple(range(5, 5 + tokens)))], 1.0, lambda: None)
    return (peak.bytes - sum(parameter.nbytes for parameter in learner.network.parameters())) / 2**30


def measure():
    with tempfile.TemporaryDirectory() as root:
        build_model(Path(root) / "tiny")
        return {
            "plan_seconds": {trials: planning(trials) for trials in (100, 10_000)},
            "run_seconds": {trials: orchestration(Path(root), trials) for trials in (10, 100)},
            "activation_gib": {tokens: memory(tokens) for tokens in (128, 1280)},
        }


if __name__ == "__main__":
    print("TABLE", json.dumps(measure()))
