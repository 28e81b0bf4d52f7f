"""A trial's weights at its start or at a checkpoint."""

from functools import partial
from pathlib import Path

import torch
from peft import get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from curricle_datasets.core.errors import InputError
from curricle_trainers import distributed
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.deferred import Deferred, Stored, read_rows, replace_parameters
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.lora import (
    adapters_by_weight,
    lora_config,
    matching_layers,
    stacked_weights,
    weight_change,
)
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
    """Returns the published model after each stage of training in turn, with no adapter left.

    In a job with several ranks, its weights are deferred: each rank reads its own shard when the network is sharded.
    """
    if distributed.world_size() > 1 and len(stages) <= 1:
        model = load_model(runtime, dtype, defer=True)
        if stages:
            _defer_stage(model, store, runtime, *stages[0])
        return model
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


def _defer_stage(model: CausalLM, store: Store, runtime: Runtime, state: str, lora: LoraSettings) -> None:
    """Gives a deferred model the weights that a stage of training left. Only an adapter is read at once."""
    stage = load_model(runtime, runtime.storage(lora), defer=True)
    types = {name: parameter.dtype for name, parameter in stage.named_parameters()}
    trained = Policy(stage, runtime, _as_trained(lora, stage), 0, _trains_vision(store, state)).trainable()
    load, adapters = partial(checkpoints.load, store, state, WEIGHTS), adapters_by_weight(stage)
    if adapters:
        load(trained)

    def after(name: str, published: Tensor) -> Tensor:
        if f"model.{name}" in trained:
            return Deferred(published, Stored(load, f"model.{name}"), piecewise=False)
        base = published.to(types[name])
        if name in adapters:
            return Deferred(published, partial(_merged_rows, base, adapters[name], published.dtype), piecewise=False)
        return base.to(published.dtype)

    replace_parameters(model, after)


@torch.no_grad()
def _merged_rows(base: Tensor, adapter: LoraLayer, dtype: torch.dtype, rows: slice) -> Tensor:
    return weight_change(adapter)[rows].add_(read_rows(base, rows)).to(dtype)


def _as_trained(lora: LoraSettings, model: CausalLM) -> LoraSettings:
    """The first release ignored a target that matched no layer, so its checkpoints have only the others."""
    matched = tuple(target for target in lora.targets if matching_layers(model, target))
    return lora.model_copy(update={"targets": matched or lora.targets})


def _trains_vision(store: Store, state: str) -> bool:
    marker = store.checkpoint(state)
    return bool(marker and marker["scalars"].get("trains_vision"))
