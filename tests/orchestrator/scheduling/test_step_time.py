"""The counts from which step times are modelled, against a trace of the real trainer."""

import pytest
from benchmarks import modelled
from benchmarks.trace import step
from benchmarks.trace.models import MODELS

from curricle.scheduling.gpus import parse_gpus
from curricle.scheduling.resources import JobResources
from curricle.scheduling.sizing import Placement
from curricle.scheduling.step_time import Batch, TimeModel
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import TrialConfig

PROMPT, RESPONSE, SEQUENCES = 400, 1500, 4


@pytest.mark.parametrize(
    ("name", "ranks", "algorithm", "lora", "checkpointing"),
    [
        ("Qwen/Qwen2.5-Math-7B", 8, "ppo", 0, True),
        ("Qwen/Qwen3-1.7B", 1, "grpo", 0, False),
        ("Qwen/Qwen3-1.7B", 1, "sft", 32, True),
    ],
)
def test_the_model_counts_what_the_trainer_does(name, ranks, algorithm, lora, checkpointing):
    model, group = MODELS[name] | {"num_hidden_layers": 3}, 1 if algorithm == "sft" else SEQUENCES
    config = TrialConfig(model={"name": name}, algorithm={"name": algorithm, "group_size": group}, lora={"rank": lora})
    eager = ("compile", "fused_logprobs")
    runtime = Runtime.of(config, name, "cuda", gradient_checkpointing=checkpointing, turned_off=eager)
    traced = step.trace(model, config, runtime, ranks, step.Batch(SEQUENCES // group, PROMPT, RESPONSE)).counts
    placement = Placement(JobResources(ranks, 0, ranks, ranks), runtime, 0)
    times = TimeModel(dims_of(model), config, placement, parse_gpus("8x80GB"))
    for network in ["actor", "critic"] if algorithm == "ppo" else ["actor"]:
        batch = Batch(SEQUENCES // group, group, PROMPT, RESPONSE, RESPONSE)
        ours, theirs = times.counts(batch, learns=True, head=network == "actor"), traced[network]
        assert ours.matmul == pytest.approx(theirs.matmul_flops, rel=0.05)
        assert ours.attention == pytest.approx(theirs.attention_flops, rel=0.05)
        assert ours.moved == pytest.approx(theirs.moved_bytes, rel=0.2)
        assert ours.collective == pytest.approx(theirs.collective_bytes, rel=0.15)


def test_verl_tuned_has_our_engine_and_is_no_slower_than_its_defaults():
    for workload in modelled.WORKLOADS.values():
        steps = {side: step for side, (_, step) in modelled.sides(workload).items()}
        assert steps["verl, tuned"].total <= steps["verl"].total
        assert steps["verl, tuned"].rollout <= steps["ours"].rollout
        assert steps["ours"].training < steps["ours, eager"].training
