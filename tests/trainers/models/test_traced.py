"""The real trainer at the papers' sizes, on fake tensors: its memory, its kernels and its syncs."""

from dataclasses import replace

import pytest
from benchmarks.trace.models import MODELS
from benchmarks.trace.step import Batch, extrapolate, trace

from curricle_trainers.models.memory import estimate
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Runtime

from tests.support.lab import config_of

pytestmark = pytest.mark.slow

JOBS = {
    "sft": {"algorithm": "sft", "lora.rank": 32},
    "grpo": {"algorithm": {"name": "grpo", "kl_coef": 0.001}},
    "ppo": {"algorithm": "ppo"},
}
"""As in the papers' sweeps, SFT trains an adapter and RL the whole model."""
RANKS = (1, 2, 8)
SMALL, LARGE, GEMMA = "Qwen/Qwen3-0.6B", "Qwen/Qwen2.5-Math-7B", "google/gemma-2-9b-it"
SEQUENCE = 1024


def job_of(job, tokens, sequences, settings=None, **runtime):
    """Returns a config, its runtime, and a batch of this many sequences that fills one micro-batch."""
    group = 1 if job == "sft" else sequences
    sampling = {"max_tokens": SEQUENCE, "temperature": 0.7, "top_p": 0.7}
    config = config_of({"model": "m", "rollout": sampling}, JOBS[job], {"algorithm.group_size": group}, settings or {})
    prompt = 2 if job == "sft" else sequences + 1
    batch = Batch(sequences // group, prompt, tokens // sequences - 1)
    return config, Runtime.of(config, "m", "cuda", micro_batch_tokens=tokens, engine_sleeps=True, **runtime), batch


def ratio(model, config, runtime, ranks, found):
    estimated = estimate(dims_of(MODELS[model]), config, runtime, ranks, SEQUENCE).training
    print(f"estimate / peak = {estimated / found.peak:.3f}, at {found.peak / 2**30:.1f} GiB")
    return estimated / found.peak


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("model", MODELS)
def test_the_estimate_is_1_to_1_3_times_the_peak_and_the_network_never_waits_for_the_host(model, job, ranks):
    # Over the models, each job on each number of ranks meets every size of micro-batch, with and without checkpointing.
    turn = list(MODELS).index(model) + list(JOBS).index(job) + RANKS.index(ranks)
    tokens, checkpointing = (4096, 8192, 12288, 16384)[turn // 2 % 4], bool(turn % 2)
    config, runtime, batch = job_of(job, tokens, tokens // SEQUENCE, gradient_checkpointing=checkpointing)
    found = extrapolate(MODELS[model], config, runtime, ranks, batch)
    assert 1 <= ratio(model, config, runtime, ranks, found) <= 1.3
    assert found.network_syncs == 0


@pytest.mark.parametrize(
    ("model", "job", "ranks", "settings", "runtime"),
    [
        (SMALL, "sft", 1, {"lora.rank": 0}, {}),
        (LARGE, "sft", 8, {"lora.rank": 0}, {}),
        (SMALL, "grpo", 1, {"algorithm.entropy_coef": 0.01}, {}),
        (LARGE, "grpo", 1, {"lora.rank": 32}, {}),
        (LARGE, "grpo", 2, {}, {"offload": ("optimizer", "reference")}),
        (LARGE, "grpo", 16, {}, {"shard_ranks": 8}),
    ],
)
def test_the_estimate_holds_for_other_settings_too(model, job, ranks, settings, runtime):
    config, runtime, batch = job_of(job, 4096, 4, settings, **runtime)
    assert 1 <= ratio(model, config, runtime, ranks, extrapolate(MODELS[model], config, runtime, ranks, batch)) <= 1.3


@pytest.mark.parametrize(
    ("model", "job", "ranks", "checkpointing"),
    [(LARGE, "grpo", 8, True), ("meta-llama/Llama-3.2-1B-Instruct", "ppo", 1, True), (GEMMA, "sft", 2, False)],
)
def test_a_few_layers_give_the_whole_models_trace(model, job, ranks, checkpointing):
    config, runtime, batch = job_of(job, 4096, 4, gradient_checkpointing=checkpointing)
    whole, few = (way(MODELS[model], config, runtime, ranks, batch) for way in (trace, extrapolate))
    assert few.peak == pytest.approx(whole.peak, rel=0.005)
    assert few.counts == whole.counts


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("model", [SMALL, GEMMA])  # one for each kernel of attention
def test_a_micro_batchs_kernels_do_not_grow_with_its_sequences(model, job, ranks):
    def kernels(sequences):
        config, runtime, batch = job_of(job, 4096, sequences)
        counts = trace(MODELS[model] | {"num_hidden_layers": 1}, config, runtime, ranks, batch).counts
        return {name: counts[name].kernels for name in counts.keys() & {"actor", "critic"}}

    assert kernels(64) == kernels(4) != {}


def test_the_tracer_sees_the_kernels_and_syncs_of_the_plain_paths():
    def plain(sequences):
        config, runtime, batch = job_of("grpo", 2048, sequences)
        runtime = replace(runtime, turned_off=("varlen_attention", "fused_logprobs"))
        return trace(MODELS[SMALL] | {"num_hidden_layers": 1}, config, runtime, 1, batch)

    few, many = plain(2), plain(8)
    assert many.counts["actor"].kernels > few.counts["actor"].kernels and few.network_syncs > 0
