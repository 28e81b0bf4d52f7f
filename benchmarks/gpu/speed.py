"""Times a step beside TRL's, and beside our own with the fast paths off. Nothing fails for being slow.

Both sides have the same model, lengths, batch, tokens in a micro-batch and precision, and sample without vLLM. The
first step compiles and warms up, and does not count.
"""

import os
import time
from importlib.util import find_spec
from statistics import fmean
from typing import get_args

from benchmarks.gpu.bench import STEPS, apart, path_fault, spec_of, train
from curricle_datasets.catalog import open_dataset
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.settings import FastPath

SEQUENCES = 16
"""Those of one of TRL's micro-batches."""


def settings_of(bench, algorithm):
    own = {"train": {"gradient_checkpointing": not bench.roomy, "micro_batch_tokens": 2 * SEQUENCES * bench.tokens}}
    sft = {"algorithm": {"name": "sft"}, "lora": {"rank": 32}, "train": {"batch_size": 128 if bench.real else 4}}
    return bench.settings(own, sft if algorithm == "sft" else {})


def trl_trainer(bench, spec):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

    config, problems = spec.config, open_dataset(spec.dataset).train()
    sft = config.algorithm.name == "sft"
    sequences = config.train.batch_size * (1 if sft else config.algorithm.group_size)
    arguments = {
        "output_dir": str(bench.scratch / "trl"),
        "per_device_train_batch_size": min(sequences, SEQUENCES),
        "gradient_accumulation_steps": max(1, sequences // SEQUENCES),
        "learning_rate": config.train.lr,
        "max_steps": STEPS,
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": config.train.gradient_checkpointing,
        "bf16": bench.real,
        "use_cpu": not bench.real,
        "model_init_kwargs": {"dtype": "bfloat16" if sft and bench.real else "float32"},
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
    }
    if sft:
        rows = Dataset.from_list([{"prompt": problem.problem, "completion": problem.trace} for problem in problems])
        lora = LoraConfig(r=config.lora.rank, lora_alpha=config.lora.rank, target_modules="all-linear")
        return SFTTrainer(config.model.name, SFTConfig(**arguments), train_dataset=rows, peft_config=lora)

    def reward(completions, **_):
        return [GRADERS["checksum"].grade(text, "", False).reward for text in completions]

    sampling = {"num_generations": config.algorithm.group_size, "max_completion_length": config.rollout.max_tokens}
    rows = Dataset.from_list([{"prompt": problem.problem} for problem in problems])
    return GRPOTrainer(config.model.name, reward, GRPOConfig(**arguments, **sampling), train_dataset=rows)


def trl_seconds(bench, settings):
    import torch
    from transformers import TrainerCallback

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            if bench.real:
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    trainer, ends = trl_trainer(bench, spec_of(settings)), []
    trainer.add_callback(Clock())
    trainer.train()
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def measure(bench, case):
    algorithm, side = case.split()
    settings = settings_of(bench, algorithm)
    if side == "trl":
        return {"seconds": trl_seconds(bench, settings)}
    steps, verdicts = train(bench, settings | {"resources": {"turn_off": get_args(FastPath) * (side == "plain")}})
    return {"seconds": fmean(step["seconds"] for step in steps[1:]), "fault": path_fault(verdicts)}


def check(bench):
    # With more GPUs in sight, transformers' Trainer would use them all.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    sides = ["curricle", "plain", *["trl"] * bool(find_spec("trl"))]
    bench.model()
    for algorithm in ("grpo", "sft"):
        rows = list(apart(bench, measure, [f"{algorithm} {side}" for side in sides]))
        for row in rows[1:]:
            if "seconds" in row and "seconds" in rows[0]:
                row["times_ours"] = row["seconds"] / rows[0]["seconds"]
        yield from rows
    if "trl" not in sides:
        yield {"case": "trl", "skipped": "it needs trl"}
