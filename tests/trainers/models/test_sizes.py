"""Counting parameters on the meta device."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from curricle.planning.hub import ModelError, describe
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.memory import trainable
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Runtime

from tests.support.lab import config_of

QWEN3_30B_A3B = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": False,
}
COUNT = """
import subprocess, sys
from curricle.planning.hub import describe
if sys.argv[2] == "cached":
    subprocess.run = None
print(describe(sys.argv[1], None).shape.parameters)
sys.exit("torch" in sys.modules)
"""


@pytest.mark.slow
def test_a_30b_mixture_is_counted_without_importing_torch_and_only_once(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B_A3B))
    for state in ("new", "cached"):
        command, environment = [sys.executable, "-c", COUNT, str(tmp_path), state], {"XDG_CACHE_HOME": str(tmp_path)}
        assert int(subprocess.check_output(command, env=os.environ | environment)) == pytest.approx(30.5e9, rel=0.002)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"lora": {"rank": 4, "targets": ["q_proj", "layers.1.mlp.up_proj", "lm_head"]}}),
        ("qwen3_moe", {"lora": {"rank": 4, "targets": ["all-linear", "experts"]}}),
        ("mamba2", {"lora.rank": 4}),
        ("gemma3", {"lora": {"rank": 4, "targets": ["q_proj"]}}),
        ("gemma3", {}),
        ("qwen2_5_vl", {"lora.rank": 4}),
        ("qwen2_5_vl", {"lora.rank": 4, "train.freeze_vision": True}),
    ],
)
def test_the_count_of_trained_parameters_is_the_trainers(models, family, settings):
    config, runtime = config_of({"model": models(family)}, settings), Runtime(models(family))
    model = load_model(runtime, "float32")
    dims = dims_of(json.loads(Path(runtime.model, "config.json").read_text()))
    assert dims.parameters == model.num_parameters()
    policy = Policy(model, runtime, config.lora, 0, bool(model.vision) and not config.train.freeze_vision)
    assert trainable(dims, config) == sum(parameter.numel() for parameter in policy.trainable().values())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{", "not JSON"),
        ("[]", "has no model_type"),
        ('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}', "has no model of type own"),
        ('{"model_type": "bert"}', "not a causal language model"),
        ('{"model_type": "llama", "hidden_size": "wide"}', "cannot build it.*hidden_size"),
    ],
)
def test_a_config_that_cannot_be_trained_is_refused_with_the_cause(tmp_path, text, reason):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ModelError, match=reason):
        _ = describe(str(tmp_path), None).shape
