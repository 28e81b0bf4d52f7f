"""Curricle's side of the step benchmarks.

python -m benchmarks.own_steps grpo|lean|sft    steps on request; `lean` is GRPO with gradient checkpointing
"""

import sys

from benchmarks.limits import counting
from benchmarks.workload import GRPO, LEAN, SFT, WORK, Turns, recipe_of
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers.engines.base import start_engine
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.training.trainer import Trainer
from curricle_trainers.trial.job import Job


def trainer_of(spec):
    config, heartbeat = spec.config, Heartbeat()
    runtime = Runtime.of(config, config.model.name, "cpu")
    policy = Policy(load_model(runtime, "float32"), runtime, config.lora, config.seed).shard()
    generator = RolloutManager(policy, start_engine(runtime), GraderSandbox(), heartbeat)
    job = Job(spec, spec.schedule.steps, {}, WORK, runtime)
    return policy, Trainer(job, policy, lambda dtype: load_model(runtime, dtype), generator, heartbeat)


def take_turns(spec):
    (policy, trainer), turns = trainer_of(spec), Turns()
    samples = spec.config.train.batch_size * spec.config.algorithm.group_size
    for step in range(spec.schedule.steps):
        turns.wait()
        with counting(policy) as work:
            metrics = trainer.step(step)
        rl = "reward" in metrics and {
            "tokens": round(samples * metrics["response_length"]),
            "trained_share": metrics["trained_share"],
        }
        turns.report(work=work, **rl or {})


if __name__ == "__main__":
    take_turns(recipe_of(*{"grpo": [GRPO], "lean": [GRPO, LEAN], "sft": [SFT]}[sys.argv[1]]))
