"""Does our GRPO learn as TRL's does? Both train the control's warm start on `lookup`, over 5 seeds.

It prints the mean reward in each window of steps, with a 95% interval of the difference (Welch's).
"""

import json
import shutil
from statistics import fmean

from scipy.stats import ttest_ind

from benchmarks.workload import WORK, recipe_of, training_order
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.engines.base import start_engine
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.storage.store import Store
from curricle_trainers.training.loop import run_job
from curricle_trainers.trial.job import Job

HOME = WORK / "curves"
START = HOME / "start"
SEEDS, STEPS, WINDOW = range(5), 40, 5
SETTINGS = {
    "model": str(START),
    "dataset": {"name": "lookup", "train_levels": "1-2"},
    "algorithm": {"name": "grpo", "group_size": 8},
    "train": {"lr": 3e-4, "batch_size": 16, "max_steps": STEPS},
    "rollout": {"max_tokens": 8},
}


def train(spec, folder):
    runtime = Runtime.of(spec.config, spec.config.model.name, "cpu")
    run_job(Job(spec, spec.schedule.steps, {}, folder, runtime), start_engine(runtime), Heartbeat())


def make_start():
    """Saves the warm start of the sweep `control`."""
    from curricle.planning.planner import make_sweep
    from curricle.sweep.sweep_file import SweepFile
    from curricle_trainers.training.weights import save_model

    sweep = make_sweep(SweepFile.read("control"))
    warm = sweep.specs[sweep.trials[0].id].warm
    runtime = Runtime.of(warm.config, sweep.source.model_path(warm.config.model.name), "cpu")
    run_job(Job(warm, warm.schedule.steps, {}, HOME, runtime), start_engine(runtime), Heartbeat())
    save_model(Store(HOME), runtime, [(warm.history.final, warm.config.lora)], START, adapter=False)


def own_rewards(spec):
    train(spec, HOME)
    return [Store(HOME).step(spec.history.state(step + 1))["metrics"]["reward"] for step in range(STEPS)]


def trl_rewards(spec):
    from datasets import Dataset
    from transformers import AutoTokenizer, PrinterCallback
    from trl import GRPOConfig, GRPOTrainer

    from benchmarks.trl_baseline import arguments

    config, tokenizer, means = spec.config, AutoTokenizer.from_pretrained(START, padding_side="left"), []

    def reward(completions, completion_ids, answer, **_):
        rows = zip(completions, answer, completion_ids, strict=True)
        rewards = [
            GRADERS["lookup"].grade(text, gold, ids[-1] != tokenizer.eos_token_id).reward for text, gold, ids in rows
        ]
        means.append(fmean(rewards))
        return rewards

    samples = config.train.batch_size * config.algorithm.group_size
    settings = GRPOConfig(
        **arguments(spec, samples, samples, "curves"),
        num_generations=config.algorithm.group_size,
        max_completion_length=config.rollout.max_tokens,
        shuffle_dataset=False,
        seed=config.seed,
    )
    rows = Dataset.from_list([{"prompt": f"{p.problem}\n\n", "answer": p.answer} for p in training_order(spec)])
    trainer = GRPOTrainer(str(START), reward, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return means


def main():
    shutil.rmtree(HOME, ignore_errors=True)
    make_start()
    specs = [recipe_of(SETTINGS, {"seed": seed}) for seed in SEEDS]
    curves = {"curricle": list(map(own_rewards, specs)), "trl": list(map(trl_rewards, specs))}
    rows = []
    for start in range(0, STEPS, WINDOW):
        own, trl = ([fmean(curve[start : start + WINDOW]) for curve in side] for side in curves.values())
        low, high = ttest_ind(own, trl, equal_var=False).confidence_interval()
        means = {"steps": f"{start + 1}-{start + WINDOW}", "curricle": fmean(own), "trl": fmean(trl)}
        rows.append(means | {"low": float(low), "high": float(high), "agree": bool(low <= 0 <= high)})
    shutil.rmtree(HOME)
    print("TABLE", json.dumps(rows))


if __name__ == "__main__":
    main()
