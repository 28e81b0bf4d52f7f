"""Every LoRA target is refused, or gives the same logits in the trainer, the engine and both saved forms."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.lora import check_targets
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training.weights import merged_model, save_model

from tests.support.lab import config_of, distance, fixed_batch, gradients, nudged
from tests.support.tiny import VISION_FAMILIES, build_model

PROMPT = (1, 40, 50, 60)
EVERYTHING = ["all-linear", "embed_tokens", "lm_head"]
UNUSUAL = {
    "deep_deepseek": ("deepseek_v3", {"num_hidden_layers": 3}),  # peft shortens a list of 20 targets
    "untied_gemma2": ("gemma2", {"tie_word_embeddings": False}),
    "qwen2_moe": ("qwen2_moe", {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}),
}


def logprobs(model, response):
    table = model(torch.tensor([(*PROMPT, *response)])).logits[0, len(PROMPT) - 1 : -1].float().log_softmax(1)
    return table[range(len(response)), list(response)]


@torch.no_grad()
@pytest.mark.parametrize(
    ("family", "targets", "precision"),
    [
        ("llama", ["lm_head"], "float32"),
        ("llama", ["embed_tokens", "layers.1.mlp.up_proj"], "float32"),
        ("llama", EVERYTHING, "bfloat16"),
        ("qwen2", "all-linear", "float32"),
        ("untied_gemma2", EVERYTHING, "float32"),
        ("gpt2", ["all-linear", "wpe"], "float32"),
        ("qwen2_moe", [], "float32"),
        ("qwen2_moe", ["gate_proj", "up_proj", "down_proj"], "float32"),
        ("idefics3", EVERYTHING, "float32"),
        ("qwen3_moe", ["experts"], "float32"),
        ("gpt_oss", ["all-linear", "experts"], "float32"),
        ("deep_deepseek", ["all-linear", "experts"], "float32"),
        ("granite", ["lm_head"], "float32"),
    ],
)
def test_the_trainer_the_engine_and_both_saved_forms_agree(models, tmp_path, family, targets, precision):
    kind, changes = UNUSUAL.get(family, (family, None))
    path = str(build_model(tmp_path / "base", kind, **changes)) if changes else models(family)
    config = config_of({"model": path, "lora": {"rank": 4, "alpha": 12, "targets": targets}})
    runtime, store, stages = Runtime(path, precision=precision), Store(tmp_path), [("a-1", config.lora)]
    check_targets(path, None, config.lora, True)
    policy, engine = nudged(Policy, config, runtime), start_engine(runtime)
    engine.load_weights(policy.weights(frozen=False, dtype=getattr(torch, precision)), "a-1")
    (made,) = [c for done in engine.generate([Request(0, PROMPT, 0, 12)], Sampling(1, 1, frozenset())) for c in done]
    checkpoints.save(store, "a-1", {WEIGHTS: policy.trainable()}, {"trains_vision": True})
    for name in ("merged", "adapter"):
        save_model(store, runtime, stages, tmp_path / name, adapter=name == "adapter")

    def load(folder):
        auto = AutoModelForImageTextToText if family in VISION_FAMILIES else AutoModelForCausalLM
        return auto.from_pretrained(folder, attn_implementation="eager")

    trained, untrained = policy([PROMPT], [made.tokens]).logprobs, logprobs(load(path), made.tokens)
    warm = Policy(merged_model(store, runtime, precision, *stages), runtime, LoraSettings(), 0)
    found = {
        "engine": torch.tensor(made.logprobs),
        "warm start": warm([PROMPT], [made.tokens]).logprobs,
        "merged": logprobs(load(tmp_path / "merged"), made.tokens),
        "adapter": logprobs(PeftModel.from_pretrained(load(path), tmp_path / "adapter"), made.tokens),
    }
    tolerance = 1e-5 if precision == "float32" else 0.05
    assert (trained - untrained).abs().max() > max(0.01, 5 * tolerance)
    for name, values in found.items():
        assert (values - trained).abs().max() < tolerance, name
    policy.scale_adapter(0)
    assert (policy([PROMPT], [made.tokens]).logprobs - untrained).abs().max() < tolerance


@pytest.mark.parametrize(
    ("family", "targets", "reason"),
    [
        ("llama", ["q_proj", "v_prj"], r"v_prj matches no layer.*Did you mean v_proj\?"),
        ("llama", ["q_proj", "layers.7.mlp.up_proj"], "matches no layer"),
        ("llama", "q_proj,v_proj", "Give a list of names"),
        ("llama", ["q_proj", "mlp"], "a LlamaMLP"),
        ("llama", ["q_proj", "norm"], "a LlamaRMSNorm"),
        ("qwen3_moe", ["q_proj", "up_proj"], "the target `experts` adapts"),
        ("mamba2", ["out_proj"], "takes no adapter"),
        ("qwen3", ["q_proj", "lm_head"], "tied"),
        ("qwen3", ["all-linear", "embed_tokens"], "tied"),
        ("qwen2_5_vl", ["lm_head"], "tied"),
        ("qwen2_5_vl", ["qkv"], "only layers of the vision tower"),
    ],
)
def test_planning_and_the_trainer_refuse_a_target_alike(models, family, targets, reason):
    runtime, lora = Runtime(models(family)), LoraSettings(rank=2, targets=targets)
    with pytest.raises(InputError, match=reason):
        check_targets(runtime.model, None, lora, False)
    with pytest.raises(InputError, match=reason):
        Policy(load_model(runtime, "float32"), runtime, lora, 0)


def test_checking_reads_no_weights_and_warns_of_a_target_in_a_frozen_tower(tmp_path, caplog):
    (build_model(tmp_path, "qwen2_5_vl") / "model.safetensors").unlink()
    lora = LoraSettings(rank=2, targets=["qkv", "q_proj"])
    check_targets(str(tmp_path), None, lora, True)
    assert "vision tower" not in caplog.text
    check_targets(str(tmp_path), None, lora, False)
    assert "qkv matches only layers of the vision tower" in caplog.text


def test_all_linear_is_the_default(tiny):
    default, named = (
        config_of({"model": tiny, "algorithm": "sft", "lora": {"rank": 2, "targets": t}}) for t in ([], "all-linear")
    )
    assert torch.equal(gradients(default, *fixed_batch()), gradients(named, *fixed_batch()))


@pytest.mark.parametrize("targets", [["lm_head"], EVERYTHING])
def test_ppo_trains_adapters_on_the_head_which_its_critic_lacks(tiny, targets):
    ppo = {"model": tiny, "algorithm": {"name": "ppo", "group_size": 4}, "lora": {"rank": 2, "targets": targets}}
    plain, recomputed = (
        gradients(config_of(ppo, {"train.gradient_checkpointing": on}), *fixed_batch()) for on in (False, True)
    )
    assert plain.any() and distance(recomputed, plain) < 1e-5


def test_a_checkpoint_whose_misspelt_target_was_ignored_still_merges(tiny, tmp_path):
    runtime = Runtime(tiny)
    policy = nudged(Policy, config_of({"model": tiny, "lora": {"rank": 2, "targets": "q_proj"}}), runtime)
    checkpoints.save(Store(tmp_path), "a-1", {WEIGHTS: policy.trainable()}, {})
    merged = merged_model(
        Store(tmp_path), runtime, "float32", ("a-1", LoraSettings(rank=2, targets=["q_proj", "v_prj"]))
    )
    torch.testing.assert_close(dict(merged.named_parameters()), dict(policy.weights()))
