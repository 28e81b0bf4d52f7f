"""Each kind of model trains, resumes, saves and decodes. With -s, this prints the differences in docs/models.md."""

import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training.learner import Sample
from curricle_trainers.training.weights import save_model

from tests.support.generation import STOPS, generate
from tests.support.lab import fixed_batch, plain_logprobs, series, toy_spec, train
from tests.support.tiny import OTHER_FAMILIES, UNUSED_TOWERS

pytestmark = pytest.mark.slow

PACKED = ("llama", "mistral", "gpt2", "opt", "mixtral", "qwen3_moe")
PROMPTS = [sample.prompt for sample in fixed_batch(3, 2)[0]]
REQUESTS = [Request(i, prompt, seed=i, max_tokens=8 + i) for i, prompt in enumerate(PROMPTS)]
# The entropy gives every sample a gradient, whatever a random model's rewards are.
GRPO = {
    "algorithm": {"group_size": 2, "entropy_coef": 0.1},
    "train": {"max_steps": 2, "batch_size": 2, "gradient_checkpointing": True},
    "rollout.max_tokens": 2,
}


def trained_policy(folder, spec):
    runtime = Runtime(spec.config.model.name, gradient_checkpointing=True)
    policy = Policy(load_model(runtime, "float32"), runtime, spec.config.lora, 0).shard()
    checkpoints.load(Store(folder), spec.history.final, WEIGHTS, policy.trainable())
    return policy


@pytest.mark.parametrize("rank", [0, 4])
@pytest.mark.parametrize("family", ["llama", *OTHER_FAMILIES])
def test_a_family_trains_resumes_saves_and_decodes(tmp_path, caplog, models, family, rank):
    path, heartbeat = models(family), Heartbeat()
    spec, runtime = toy_spec(path, GRPO | {"lora.rank": rank, "checkpoint.every": 1}), Runtime(path)
    train(tmp_path, spec, heartbeat=heartbeat)
    assert (heartbeat.notice is None) if family in PACKED else ("slower, plain path" in heartbeat.notice)
    uninterrupted = trained_policy(tmp_path, spec).trainable()
    shutil.rmtree(Store(tmp_path).checkpoint_path(spec.history.final))
    with caplog.at_level("INFO"):
        train(tmp_path, spec)
    assert "From step 1 to step 2" in caplog.text
    policy = trained_policy(tmp_path, spec)
    torch.testing.assert_close(policy.trainable(), uninterrupted, rtol=0, atol=0)
    assert max(series(tmp_path, spec, "logprob_gap")) < 1e-4

    engine = start_engine(runtime)
    engine.load_weights(policy.weights(frozen=False), "trained")
    made = generate(engine, REQUESTS, Sampling(1.0, 1.0, STOPS))
    samples = [Sample(prompt, tuple(completion.tokens)) for prompt, completion in zip(PROMPTS, made, strict=True)]
    expected = policy(PROMPTS, [sample.response for sample in samples]).logprobs

    def gap(model):
        return (torch.cat([plain_logprobs(model, sample)[0] for sample in samples]) - expected).abs().max().item()

    load = (AutoModelForImageTextToText if family in UNUSED_TOWERS else AutoModelForCausalLM).from_pretrained
    stages, published = [(spec.history.final, spec.config.lora)], load(path)
    assert gap(published) > 0.01, "training must have moved the model"
    save_model(Store(tmp_path), runtime, stages, tmp_path / "merged", adapter=False)
    merged = load(tmp_path / "merged")
    gaps = {
        "engine": (torch.tensor([p for c in made for p in c.logprobs]) - expected).abs().max(),
        "saved": gap(merged),
    }
    if family in UNUSED_TOWERS:
        assert (tmp_path / "merged" / "preprocessor_config.json").is_file()
        towers = [{n: p for n, p in m.named_parameters() if ".vis" in n} for m in (merged, published)]
        assert towers[0]
        torch.testing.assert_close(*towers, rtol=0, atol=0)
    if rank:
        save_model(Store(tmp_path), runtime, stages, tmp_path / "adapter", adapter=True)
        gaps["adapter"] = gap(PeftModel.from_pretrained(published, tmp_path / "adapter"))
    print(f"\n{family}, rank {rank}:", ", ".join(f"{name} {value:.0e}" for name, value in gaps.items()))
    assert max(gaps.values()) < 1e-4
