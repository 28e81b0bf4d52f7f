"""The work that both sides do: the same model, problems in the same order, batch, lengths and precision."""

import json
import resource
import sys
import time
from pathlib import Path

from curricle.sweep.keys import flatten, nest
from curricle_datasets.catalog import open_dataset
from curricle_trainers.curricula.base import SamplerInputs
from curricle_trainers.curricula.levels import LevelSampler
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.spec import SpecBuilder

WORK = Path("build/bench").absolute()
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START = WORK / "start"
"""MODEL after some SFT, so that its rewards vary."""
SWITCHES = [0, 0.2, 0.4, 0.6, 0.8]

GRPO = {
    "model": str(START),
    "dataset": {"train_levels": 1, "eval_levels": "1-2", "train_size": 64, "eval_size": 4},
    "algorithm": {"name": "grpo", "group_size": 8},
    "train": {"lr": 1e-6, "batch_size": 2, "max_steps": 5},
    "rollout": {"max_tokens": 64},
}
LEAN = {"train": {"gradient_checkpointing": True}}
SFT = {
    "model": MODEL,
    "dataset": {"train_levels": "1-4", "train_size": 64},
    "algorithm": "sft",
    "lora": {"rank": 32},
    "train": {"lr": 1e-4, "batch_size": 8, "max_steps": 5},
}


def recipe_of(*layers):
    return SpecBuilder().make(
        TrialConfig(**nest({k: v for layer in layers for k, v in flatten(layer, "benchmark").items()}))
    )


def training_order(spec):
    problems = open_dataset(spec.dataset).train()
    sampler = LevelSampler(SamplerInputs(problems, spec.schedule, spec.config.curriculum, spec.config.seed))
    return [problems[i] for step in range(spec.schedule.steps) for i in sampler.batch(step)]


class Turns:
    """Takes a step whenever the parent sends a line, so that contenders alternate on the same cores."""

    def wait(self):
        if not sys.stdin.readline():
            raise SystemExit
        self._began = time.perf_counter()

    def report(self, **figures):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            "STEP", json.dumps({"seconds": time.perf_counter() - self._began, "peak_gib": peak} | figures), flush=True
        )
