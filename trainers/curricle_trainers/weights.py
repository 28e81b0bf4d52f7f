"""A trial's weights at its start or at a checkpoint, whole and on the CPU."""

from pathlib import Path

import torch
from peft import get_peft_model

from curricle_datasets.errors import InputError
from curricle_trainers import checkpoints
from curricle_trainers.job import Runtime
from curricle_trainers.lora import lora_config
from curricle_trainers.model import CausalLM, load_model
from curricle_trainers.network import Policy
from curricle_trainers.prompts import load_tokenizer
from curricle_trainers.settings import Lora
from curricle_trainers.store import WEIGHTS, Store
from curricle_trainers.vision.families import load_vision

Trained = tuple[str, Lora]
"""A checkpoint's state, and the adapter that it holds, if any."""


@torch.no_grad()
def merged_model(store: Store, runtime: Runtime, dtype: str, *stages: Trained) -> CausalLM:
    """The published model after each stage of training in turn, with no adapter left."""
    model = load_model(runtime, dtype)
    for state, lora in stages:
        stage = load_model(runtime, runtime.storage(lora))
        stage.load_state_dict(model.state_dict())
        policy = Policy(stage, runtime, lora, 0, _trains_vision(store, state))
        checkpoints.load(store, state, WEIGHTS, policy.trainable())
        for name, tensor in policy.weights():
            model.get_parameter(name).copy_(tensor)
    return model


def save_model(store: Store, runtime: Runtime, stages: list[Trained], out: Path, adapter: bool) -> None:
    """Writes a Hugging Face folder: the merged model, or only the last stage's adapter."""
    if not adapter:
        merged_model(store, runtime, runtime.precision, *stages).save_pretrained(out)
    elif len(stages) != 1 or not stages[0][1].rank:
        raise InputError("--adapter needs a LoRA trial with no warm start; save this one merged")
    else:
        state, lora = stages[0]
        base = load_model(runtime, "float32")
        model = get_peft_model(base, lora_config(lora, base, _trains_vision(store, state)), revision=runtime.revision)
        trainable = {n.removeprefix("base_model."): p for n, p in model.named_parameters() if p.requires_grad}
        checkpoints.load(store, state, WEIGHTS, trainable)
        model.save_pretrained(out, save_embedding_layers=False)
    load_tokenizer(runtime.model, runtime.revision).save_pretrained(out)
    if vision := load_vision(runtime.model, runtime.revision):
        vision.save(out)


def _trains_vision(store: Store, state: str) -> bool:
    marker = store.checkpoint(state)
    return bool(marker and marker["scalars"].get("trains_vision"))
