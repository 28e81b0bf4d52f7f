from dataclasses import replace

import pytest
import torch

from curricle_trainers import fast_paths
from curricle_trainers.models import kernels, onednn
from curricle_trainers.models.architecture import AttentionSizes, language_model
from curricle_trainers.models.attention import Layer, Packed
from curricle_trainers.models.cpu import blocks, layers
from curricle_trainers.models.cpu.cascade import Cascade
from curricle_trainers.models.kernel_checks import check_attention
from curricle_trainers.models.packing import pack
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.torch_engine import TorchEngine
from curricle_trainers.runtime import Runtime

from tests.support.lab import config_of, distance, fixed_batch, gradients, nudged
from tests.support.peak import Peak

PLAIN = {"resources.turn_off": "fused_blocks"}


@pytest.mark.parametrize("layer", [Layer(0, None, None, None), Layer(0, 0.1, 4096, None)])
def test_cascade_attention_is_the_plain_one(layer):
    check_attention(Cascade, AttentionSizes(1, 6, 2, 16), replace(layer, window=None), torch.float32, "cpu")
    # A prompt's responses need not be neighbours.
    packed = Packed(pack([(1, 2, 3), (1, 4), (1, 2, 3), (1,)], [(5, 6), (7,), (8, 9, 10), (11,)])[0], "cpu")
    q, k, v = torch.randn(3, 1, 2, sum(packed.sizes), 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(Cascade(packed)(layer, q, k, v), packed(layer, q, k, v))


@pytest.mark.parametrize("uses_onednn", [False, True])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", {}),
        ("qwen3", {"lora": {"rank": 4, "alpha": 12}, "algorithm.kl_coef": 0.5}),
        ("llama", {"lora": {"rank": 2, "targets": ["v_proj", "up_proj"]}, "algorithm.name": "ppo"}),
    ],
)
def test_fused_blocks_give_the_plain_gradient(models, monkeypatch, family, settings, uses_onednn):
    common = {"model": models(family), "algorithm.group_size": 4}
    expected = gradients(config_of(common, settings, PLAIN), *fixed_batch())
    monkeypatch.setattr(onednn, "ENABLED", uses_onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(onednn, "SMALLEST", 0)
    assert 0 < distance(gradients(config_of(common, settings), *fixed_batch()), expected) < 1e-5


def test_fused_blocks_keep_fewer_tensors(tiny):
    peaks = []
    for runtime in (Runtime(tiny), Runtime(tiny, turned_off=("fused_blocks",))):
        policy = nudged(Policy, config_of({"model": tiny}), runtime)
        with Peak() as peak:
            policy([tuple(range(5, 205))], [(7,)])
        peaks.append(peak.bytes)
    assert peaks[0] < 0.8 * peaks[1]


def test_blocks_that_disagree_with_transformers_are_not_used(tiny, monkeypatch):
    monkeypatch.setattr(kernels, "_faults", {})
    monkeypatch.setattr(fast_paths, "notices", {})
    monkeypatch.setattr(layers, "silu", torch.nn.functional.gelu)
    policy = nudged(Policy, config_of({"model": tiny}), Runtime(tiny))
    assert not blocks.are_fused(language_model(policy.model))
    assert "fused_blocks failed its check" in fast_paths.notices["fused_blocks"]
    monkeypatch.setattr(kernels, "_faults", {})  # as for an engine in its own process
    assert not blocks.are_fused(language_model(TorchEngine(Runtime(tiny))._model))


@pytest.mark.parametrize("alpha", [1, 8, 1024])
def test_sound_blocks_pass_their_check_whatever_the_adapters_scale(tiny, monkeypatch, alpha):
    monkeypatch.setattr(kernels, "_faults", {})
    policy = nudged(Policy, config_of({"model": tiny, "lora": {"rank": 8, "alpha": alpha}}), Runtime(tiny))
    assert blocks.are_fused(language_model(policy.model))
