"""Which models take the plain path, and its batches. test_families.py trains on it."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from curricle.execution.progress import Progress
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.plain_path import PlainPath
from curricle_trainers.runtime import Heartbeat, Runtime

from tests.support.generation import STOPS, generate
from tests.support.lab import config_of, distance, fixed_batch, gradients
from tests.support.tiny import build_model

PROMPTS = [sample.prompt for sample in fixed_batch(3, 2)[0]] + [(1,), tuple(range(5, 60))]
REQUESTS = [Request(i, prompt, seed=i, max_tokens=5 + i) for i, prompt in enumerate(PROMPTS)]
SMALL_EXPERTS = {"num_local_experts": 4, "head_dim": 8}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), max_size=12), st.integers(1, 40))
def test_micro_batches_hold_each_sequence_once_and_fit_the_budget_with_their_padding(sizes, budget):
    batches = PlainPath().micro_batches([(7,) * context for context, _ in sizes], [tail for _, tail in sizes], budget)
    assert sorted(i for batch in batches for i in batch) == list(range(len(sizes)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(sum(sizes[i]) for i in batch) <= budget


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("lfm2", {}),
        ("minimax", SMALL_EXPERTS),  # whose cache is its own
        ("phimoe", SMALL_EXPERTS | {"sliding_window": 8}),  # whose window is only in the mask that it makes
    ],
)
def test_greedy_output_of_ragged_prompts_is_that_of_each_alone_in_transformers(tmp_path, family, changes):
    path = str(build_model(tmp_path, family, **changes))
    model = transformers.AutoModelForCausalLM.from_pretrained(path)
    for request, found in zip(
        REQUESTS, generate(start_engine(Runtime(path)), REQUESTS, Sampling(0, 1, STOPS)), strict=True
    ):
        scores = model(torch.tensor([(*request.prompt, *found.tokens[:-1])]), use_cache=False).logits[0]
        best = scores[len(request.prompt) - 1 :].log_softmax(1).max(1)
        assert list(found.tokens) == best.indices.tolist()
        assert list(found.logprobs) == pytest.approx(best.values.tolist(), abs=1e-5)
        assert found.tokens[-1] in STOPS or len(found.tokens) == request.max_tokens


def test_a_sample_follows_its_seed_whatever_its_batch(models):
    together, alone = (
        generate(start_engine(Runtime(models("lfm2"), cache_bytes=size)), REQUESTS, Sampling(1.0, 1.0, STOPS))
        for size in (2**30, 1)
    )
    assert [c.tokens for c in together] == [c.tokens for c in alone] and together[0].tokens != together[1].tokens[:5]


def test_a_batch_leaves_room_in_the_cache_for_recurrent_states(models):
    # One layer has a convolution over 4 tokens of 64 channels, and 4 states of 8 x 8. The other has 2 KV heads of 32.
    row = 4 * (4 * 64 + 4 * 8 * 8 + 10 * 2 * 2 * 32)
    runtime = Runtime(models("qwen3_5"), cache_bytes=3 * row)
    decoder = PlainPath().decoder(load_model(runtime, "float32"), runtime)
    assert decoder.fits([(1, 2, 3)] * 3, 7) and not decoder.fits([(1, 2, 3)] * 3, 8)


def test_bfloat16_gives_nearly_the_float32_gradient(models):
    settings = {"model": models("qwen3_5"), "algorithm": "sft", "train.gradient_checkpointing": True}
    low, high = (gradients(config_of(settings, {"train.precision": p}), *fixed_batch(1)) for p in ("bf16", "fp32"))
    assert 1e-4 < distance(low, high) < 0.1


@pytest.mark.parametrize(
    ("family", "changes"),
    [("bert", {}), ("t5", {}), ("xlnet", {}), ("gemma3_text", {"use_bidirectional_attention": True})],
)
def test_a_model_whose_tokens_see_later_ones_is_refused(tmp_path, family, changes):
    transformers.AutoConfig.for_model(family, **changes).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"{family} is not (a causal language model|supported)"):
        load_model(Runtime(str(tmp_path)), "float32")


def test_a_run_says_once_that_a_model_takes_the_slower_path():
    lines = []
    with Progress(lines.append) as progress:
        for job in (1, 2):
            progress.start(job, f"seed={job}", 4)
            progress.update(job, Heartbeat(notice="model m takes the slower path"))
    assert sum(line.endswith("note: model m takes the slower path") for line in lines) == 1
