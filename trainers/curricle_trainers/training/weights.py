"""A trial's weights at its start or at a checkpoint, whole and on the CPU."""

from pathlib import Path

import torch
from peft import get_peft_model

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.lora import lora_config, matching_layers, stacked_weights
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training.export import Decoding, generation_config, write_merged, write_processors

Trained = tuple[str, LoraSettings]
"""A checkpoint's state, and the adapter that it holds, if any."""


@torch.no_grad()
def merged_model(store: Store, runtime: Runtime, dtype: str, *stages: Trained) -> CausalLM:
    """Returns the published model after each stage of training in turn, with no adapter left."""
    model = load_model(runtime, dtype)
    for state, lora in stages:
        stage = load_model(runtime, runtime.storage(lora))
        stage.load_state_dict(model.state_dict())
        policy = Policy(stage, runtime, _as_trained(lora, stage), 0, _trains_vision(store, state))
        checkpoints.load(store, state, WEIGHTS, policy.trainable())
        for name, tensor in policy.weights():
            model.get_parameter(name).copy_(tensor)
    return model


def save_model(
    store: Store, runtime: Runtime, stages: list[Trained], out: Path, adapter: bool, decoding: Decoding | None = None
) -> None:
    """Writes a Hugging Face folder: the merged model, or only the last stage's adapter."""
    generation = generation_config(runtime, decoding or Decoding())
    if not adapter:
        write_merged(merged_model(store, runtime, runtime.precision, *stages), generation, out)
    elif len(stages) != 1 or not stages[0][1].rank:
        raise InputError("--adapter needs a LoRA trial with no warm start; save this one merged")
    else:
        state, lora = stages[0]
        base = load_model(runtime, "float32")
        config = lora_config(_as_trained(lora, base), base, _trains_vision(store, state))
        layers, mixture = set(config.target_modules), any(map(stacked_weights, base.modules()))
        model = get_peft_model(base, config, revision=runtime.revision)
        if mixture:  # peft shortens the names, and when loading takes a bare `up_proj` for the fused experts'
            model.active_peft_config.target_modules = layers
        trainable = {n.removeprefix("base_model."): p for n, p in model.named_parameters() if p.requires_grad}
        checkpoints.load(store, state, WEIGHTS, trainable)
        model.save_pretrained(str(out), save_embedding_layers=False)
        generation.save_pretrained(out)
    write_processors(runtime, out)


def _as_trained(lora: LoraSettings, model: CausalLM) -> LoraSettings:
    """The first release ignored a target that matched no layer, so its checkpoints have only the others."""
    matched = tuple(target for target in lora.targets if matching_layers(model, target))
    return lora.model_copy(update={"targets": matched or lora.targets})


def _trains_vision(store: Store, state: str) -> bool:
    marker = store.checkpoint(state)
    return bool(marker and marker["scalars"].get("trains_vision"))
