"""A model whose files are not what its config.json describes is never trained in silence."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.loading import load_model, missing_weights
from curricle_trainers.runtime import Heartbeat, Runtime

from tests.support.lab import toy_spec, train
from tests.support.tiny import FAMILIES, OTHER_FAMILIES, VISION_FAMILIES

SFT = {"algorithm": "sft", "train.max_steps": 1}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1000\n"


def rewritten(tiny, folder, change, file="model.safetensors"):
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("model.safetensors"))
    save = save_file if file == "model.safetensors" else torch.save
    save(change(load_file(f"{tiny}/model.safetensors")), folder / file)
    return str(folder)


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1000], lambda _: b"", lambda _: POINTER])
def test_a_damaged_file_is_named_as_such(tiny, tmp_path, file, damage, defer):
    model = rewritten(tiny, tmp_path / "model", dict, file)
    (tmp_path / "model" / file).write_bytes(damage((tmp_path / "model" / file).read_bytes()))
    with pytest.raises(InputError, match=r"a file of its weights is cut short.*git lfs pull"):
        load_model(Runtime(model), "float32", defer)


def test_weights_of_another_size_are_named_as_such(tiny, tmp_path):
    model = rewritten(tiny, tmp_path / "model", lambda weights: {name: own[1:] for name, own in weights.items()})
    with pytest.raises(InputError, match=r"other shapes than its config\.json"):
        load_model(Runtime(model), "float32")


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod."])
def test_weights_saved_through_a_wrapper_are_refused(tiny, tmp_path, prefix):
    model = rewritten(tiny, tmp_path / "model", lambda weights: {prefix + name: own for name, own in weights.items()})
    said = rf"lack (\d+) of its \1 tensors.*does not use, such as {prefix}"
    with pytest.raises(InputError, match=said):
        train(tmp_path / "out", toy_spec(model, SFT))
    with pytest.raises(InputError, match=said):
        missing_weights(load_model(Runtime(model), "float32", defer=True), model)


def test_a_few_missing_weights_are_told_of(tiny, tmp_path):
    lost, heartbeat = "model.layers.0.mlp.up_proj.weight", Heartbeat()
    model = rewritten(tiny, tmp_path / "model", lambda weights: {k: own for k, own in weights.items() if k != lost})
    train(tmp_path / "out", toy_spec(model, SFT), heartbeat=heartbeat)
    assert "lack 1 of its" in heartbeat.notice and f"{lost}. Those that they lack begin at random" in heartbeat.notice


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("family", [*FAMILIES, *OTHER_FAMILIES, *VISION_FAMILIES])
def test_a_whole_model_lacks_nothing(models, family, defer):
    assert missing_weights(load_model(Runtime(models(family)), "float32", defer), family) is None
