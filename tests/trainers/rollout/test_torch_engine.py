from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.architecture import attention_sizes
from curricle_trainers.models.kv_cache import KVCache, group_sizes
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.sampling import sample_tokens
from curricle_trainers.rollout import torch_engine
from curricle_trainers.runtime import Runtime

from tests.support.generation import STOPS, generate
from tests.support.lab import config_of, fixed_batch, nudged
from tests.support.tiny import FAMILIES

PROMPTS = [sample.prompt for sample in fixed_batch(5, 2)[0]] + [(1,)]
REQUESTS = [Request(i, prompt, seed=i, max_tokens=12 + i) for i, prompt in enumerate(PROMPTS)]


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_output_equals_transformers_own(models, family):
    model = AutoModelForCausalLM.from_pretrained(models(family), attn_implementation="eager")
    engine = start_engine(Runtime(models(family), micro_batch_tokens=20))
    for request, found in zip(REQUESTS, generate(engine, REQUESTS, Sampling(0, 1, STOPS)), strict=True):
        prompt = torch.tensor([request.prompt])
        expected = model.generate(prompt, max_new_tokens=request.max_tokens, eos_token_id=list(STOPS), do_sample=False)
        assert [*request.prompt, *found.tokens] == expected[0].tolist()
        assert found.truncated == (found.tokens[-1] not in STOPS)


@pytest.mark.parametrize("rank", [0, 4])
@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_after_an_update_log_probs_are_the_trainers(models, family, rank):
    runtime = Runtime(models(family))
    policy = nudged(Policy, config_of({"model": runtime.model, "lora.rank": rank}), runtime)
    engine = start_engine(runtime)
    engine.load_weights(policy.weights(frozen=False), "new")
    found = generate(engine, REQUESTS, Sampling(0.7, 0.8, STOPS))
    expected = policy(PROMPTS, [c.tokens for c in found], 0.7, 0.8).top_p_logprobs
    assert (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max() < 1e-4
    assert {c.version for c in found} == {"new"} and len({len(c.tokens) for c in found}) > 3


def test_a_sample_follows_its_seed_whatever_its_batch(tiny):
    runtime, sampling = Runtime(tiny), Sampling(1.0, 1.0, STOPS)
    together = generate(start_engine(runtime), REQUESTS, sampling)
    alone = generate(start_engine(replace(runtime, cache_bytes=1)), REQUESTS[::-1], sampling)
    assert [c.tokens for c in together] == [c.tokens for c in alone]
    assert together[0].tokens != together[1].tokens and REQUESTS[0].prompt == REQUESTS[1].prompt


def test_finished_sequences_cost_nothing_more(tiny, monkeypatch):
    rows = []
    monkeypatch.setattr(
        torch_engine, "sample_tokens", lambda logits, *rest: rows.append(len(logits)) or sample_tokens(logits, *rest)
    )
    found = generate(start_engine(Runtime(tiny)), REQUESTS, Sampling(1.0, 1.0, STOPS))
    assert sum(rows) == sum(len(c.tokens) for c in found) < len(rows) * len(found)


def test_tokens_are_drawn_from_the_tempered_nucleus():
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().repeat(1000, 1) / 2
    tokens, logprobs = sample_tokens(logits, torch.arange(1000) / 1000, temperature=0.5, top_p=0.65)
    assert (tokens.bincount() / 1000).tolist() == pytest.approx([0, 4 / 7, 0, 3 / 7], abs=0.002)
    assert logprobs.exp().unique().tolist() == pytest.approx([3 / 7, 4 / 7])


@pytest.mark.parametrize("top_p", [1.0, 0.03])  # in a small nucleus, responses part late
@pytest.mark.parametrize("family", ["qwen3", "gemma2", "lfm2"])
def test_groups_of_any_sizes_decode_as_each_row_does_alone(models, family, top_p):
    prompts = [(1,), *[(3, 4, 5)] * 11, *[tuple(range(5, 30))] * 2, (9, 8), (9, 7), tuple(range(7, 20))]
    requests = [Request(i, prompt, seed=i, max_tokens=1 + 5 * i % 17) for i, prompt in enumerate(prompts)]
    runtime, sampling = Runtime(models(family)), Sampling(1.0, top_p, STOPS)
    together = generate(start_engine(runtime), requests, sampling)
    alone = generate(start_engine(replace(runtime, cache_bytes=1, turned_off=("fused_blocks",))), requests, sampling)
    assert group_sizes(sorted(prompts, key=len)) == [1, 1, 1, 5, 5, 1, 1, 2]
    for found, expected in zip(together, alone, strict=True):
        assert list(found.tokens) == list(expected.tokens)
        assert list(found.logprobs) == pytest.approx(list(expected.logprobs), abs=1e-4)


def test_a_groups_prompt_takes_room_in_the_cache_once(tiny):
    runtime, prompt = Runtime(tiny), tuple(range(5, 105))
    model = load_model(runtime, "float32")
    room = (len(prompt) + 8 * 10) * attention_sizes(model.config).cache_values * 4
    decoder = model.forward_path.decoder(model, replace(runtime, cache_bytes=room))
    assert decoder.fits([prompt] * 8, 10) and not decoder.fits([prompt] * 9, 10)


def test_responses_that_agree_are_decoded_once(tiny, monkeypatch):
    rows, advance = [], KVCache.advance
    monkeypatch.setattr(
        KVCache, "advance", lambda self, branches: rows.append(sum(branches)) or advance(self, branches)
    )
    requests = [Request(i, (3, 4, 5), seed=i, max_tokens=6) for i in range(8)]
    found = generate(start_engine(Runtime(tiny)), requests, Sampling(1.0, 0.03, frozenset()))
    assert rows == [len({tuple(c.tokens[:length]) for c in found}) for length in range(1, 6)]
    assert rows[0] < rows[-1]
