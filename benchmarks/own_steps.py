"""Curricle's side of the step benchmarks.

python -m benchmarks.own_steps grpo|lean|sft    steps on request; `lean` is GRPO with gradient checkpointing
python -m benchmarks.own_steps techniques       one step, with each technique turned off in turn
"""

import json
import sys
import time
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.workload import GRPO, LEAN, SFT, WORK, Turns, recipe_of
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers.engines.base import start_engine
from curricle_trainers.models import onednn
from curricle_trainers.models import policy as networks
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.packing import Span
from curricle_trainers.rollout import torch_engine
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.training.trainer import Trainer
from curricle_trainers.trial.job import Job


def trainer_of(spec):
    config, heartbeat = spec.config, Heartbeat()
    runtime = Runtime.of(config, config.model.name, "cpu")
    policy = networks.Policy(load_model(runtime, "float32"), runtime, config.lora, config.seed).shard()
    generator = RolloutManager(policy, start_engine(runtime), GraderSandbox(), heartbeat)
    job = Job(spec, spec.schedule.steps, {}, WORK, runtime)
    return Trainer(job, policy, lambda dtype: load_model(runtime, dtype), generator, heartbeat)


def take_turns(spec):
    trainer, turns = trainer_of(spec), Turns()
    samples = spec.config.train.batch_size * spec.config.algorithm.group_size
    for step in range(spec.schedule.steps):
        turns.wait()
        metrics = trainer.step(step)
        rl = "reward" in metrics and {
            "tokens": round(samples * metrics["response_length"]),
            "trained_share": metrics["trained_share"],
        }
        turns.report(**rl or {})


def unshared(contexts, tails=()):
    """A layout in which every sequence has its own copy of its prompt."""
    spans = [Span(context, (), 0) for context in contexts]
    spans += [Span(tail, (i,), len(contexts[i])) for i, tail in enumerate(tails)]
    return spans, [(i,) for i in range(len(contexts))]


def with_old_pass(estimate):
    def replacement(self, samples, *rest):
        self._compute_old_logprobs(samples)
        return estimate(self, samples, *rest)

    return replacement


def techniques():
    """The rate is so low that every repeat draws the same samples. Step 0 is in CAPO's phase 1, and step 1 is not."""
    trainer = trainer_of(recipe_of(GRPO, {"capo.switch_step": 1, "train.lr": 1e-12}))

    def seconds(step, *patches):
        with ExitStack() as stack:
            for arguments in patches:
                stack.enter_context(patch.object(*arguments))
            began = time.perf_counter()
            trainer.step(step)
            return time.perf_counter() - began

    work = {"flop": 0, "rows": []}

    def count(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            work["flop"] += 2 * output.numel() * module.in_features * (3 if torch.is_grad_enabled() else 1)
            if module.out_features > 40_000 and not torch.is_grad_enabled():
                work["rows"].append(len(output))

    with torch.nn.modules.module.register_module_forward_hook(count):
        seconds(1)
    cases = {
        "plain": [1],
        "prompts computed once": [1, (networks, "pack", unshared), (torch_engine, "pack", unshared)],
        "no old-log-prob pass": [
            1,
            (PolicyGradient, "_compute_advantages", with_old_pass(PolicyGradient._compute_advantages)),
        ],
        "masked samples skipped": [0],
    }
    if onednn.ENABLED:
        cases["oneDNN"] = [1, (onednn.Linear, "forward", torch.nn.Linear.forward)]
    rounds = [{name: seconds(*case) for name, case in cases.items()} for _ in range(3)]
    times = {name: median(found[name] for found in rounds) for name in cases}
    plain = times.pop("plain")
    gains = {name: value / plain for name, value in times.items()}
    gains["masked samples skipped"] **= -1  # that case has the technique on, and the plain one has nothing to skip

    a, rates = torch.randn(2048, 2048), []
    for multiply in (torch.mm, onednn._product) * 3:
        began = time.perf_counter()
        multiply(a, a)
        rates.append(2 * 2048**3 / (time.perf_counter() - began))
    rows = work["rows"]
    return {
        "gains": gains,
        "rounds": rounds,
        "decoded_rows_saved": 1 - sum(rows) / (len(rows) * max(rows)),
        "peak_gflops": max(rates) / 1e9,
        "share_of_peak": work["flop"] / plain / max(rates),
    }


if __name__ == "__main__":
    if sys.argv[1] == "techniques":
        print("TABLE", json.dumps(techniques()))
    else:
        take_turns(recipe_of(*{"grpo": [GRPO], "lean": [GRPO, LEAN], "sft": [SFT]}[sys.argv[1]]))
