"""The weights that are sent to vLLM. tests/e2e/test_vllm.py runs a real one."""

import pytest
import torch
from safetensors.torch import load_file

from curricle_trainers.models.loading import empty_model, load_model
from curricle_trainers.rollout.vllm_engine import as_in_checkpoints
from curricle_trainers.runtime import Runtime


@pytest.mark.parametrize("family", ["qwen2", "mixtral", "gemma3"])
def test_they_have_the_names_and_shapes_of_the_language_models_files(models, family):
    path = models(family)
    sent = as_in_checkpoints(empty_model(path, None), load_model(Runtime(path), "float32").named_parameters())
    saved = load_file(f"{path}/model.safetensors")
    text = {name: tensor for name, tensor in saved.items() if not name.startswith(("vision_tower", "multi_modal"))}
    torch.testing.assert_close(dict(sent), text, rtol=0, atol=0)
