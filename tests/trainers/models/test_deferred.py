"""A model whose weights are read later, and by rows, is the model that transformers reads at once."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from curricle_trainers import distributed
from curricle_trainers.models import deferred, loading, weight_files
from curricle_trainers.models.deferred import Deferred, read_into, read_whole
from curricle_trainers.models.loading import load_model
from curricle_trainers.runtime import Runtime

from tests.support.tiny import FAMILIES, OTHER_FAMILIES, VISION_FAMILIES


def both_ways(path, monkeypatch):
    plain = load_model(Runtime(path), "bfloat16")
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setattr(loading, "_packs", loading._packs.__wrapped__)
    monkeypatch.setattr(loading, "CHECKED_WORDS", 100)
    monkeypatch.setattr(deferred, "PIECE_VALUES", 3000)
    return plain, load_model(Runtime(path), "bfloat16", defer=True)


def assert_same(plain, lazy):
    assert type(lazy.forward_path) is type(plain.forward_path)
    found = {name: read_whole(parameter) for name, parameter in lazy.named_parameters()} | dict(lazy.named_buffers())
    torch.testing.assert_close(found, dict(plain.named_parameters()) | dict(plain.named_buffers()), rtol=0, atol=0)


@pytest.mark.parametrize("family", [*FAMILIES, *OTHER_FAMILIES, *VISION_FAMILIES])
def test_every_family_defers_every_weight_and_takes_the_same_path(models, monkeypatch, family):
    plain, lazy = both_ways(models(family), monkeypatch)
    assert all(isinstance(parameter, Deferred) and parameter.piecewise for parameter in lazy.parameters())
    assert_same(plain, lazy)


def test_a_head_that_differs_from_the_embeddings_is_not_tied_to_them(models, tmp_path, monkeypatch):
    path = shutil.copytree(models("qwen2"), tmp_path / "model")
    weights = load_file(f"{models('qwen2')}/model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["lm_head.weight"][-1, -1] += 1
    save_file(weights, path / "model.safetensors")
    plain, lazy = both_ways(str(path), monkeypatch)
    assert lazy.lm_head.weight is not lazy.model.embed_tokens.weight
    assert_same(plain, lazy)


def test_a_file_that_cannot_be_read_in_parts_is_read_whole_with_a_warning(tiny, tmp_path, monkeypatch, caplog):
    path = shutil.copytree(tiny, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(f"{tiny}/model.safetensors"), path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    assert_same(*both_ways(str(path), monkeypatch))
    assert "Every rank holds all of" in caplog.text


def test_a_weight_that_the_files_lack_is_the_same_in_every_copy(tiny, tmp_path, monkeypatch):
    path, weights = shutil.copytree(tiny, tmp_path / "model"), load_file(f"{tiny}/model.safetensors")
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file(weights, path / "model.safetensors")
    assert_same(*both_ways(str(path), monkeypatch))


def test_a_shard_of_fused_experts_reads_only_its_own_experts(models, monkeypatch):
    runtime, name, keys, read = (
        Runtime(models("mixtral")),
        "model.layers.0.mlp.experts.gate_up_proj",
        set(),
        weight_files._read,
    )
    expected = load_model(runtime, "float32").get_parameter(name)[2:3]
    monkeypatch.setattr(weight_files, "_read", lambda path, key, rows: keys.add(key) or read(path, key, rows))
    weight = load_model(runtime, "float32", defer=True).get_parameter(name)
    assert not keys
    assert torch.equal(read_into(torch.empty_like(expected), weight, range(2, 3)), expected)
    assert {key.rpartition("experts.")[2] for key in keys} == {"2.w1.weight", "2.w3.weight"}


def test_any_other_operation_gives_what_it_would_at_once_and_a_write_is_refused():
    values = torch.randn(6, 4)
    tensor = Deferred(values, values.__getitem__, piecewise=True)
    for operation in (lambda x: x.T.contiguous(), lambda x: x.chunk(2, 1)[1], lambda x: torch.cat([x, x * 2])):
        expected = operation(values)[1:3]
        assert torch.equal(read_into(torch.empty(expected.shape), operation(tensor), range(1, 3)), expected)
    with pytest.raises(NotImplementedError, match="would write"):
        tensor[0].zero_()
