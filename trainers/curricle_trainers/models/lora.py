"""LoRA adapters: the layers that `lora.targets` names, and the change that an adapter makes to a weight."""

import difflib
import logging
import re
from collections import Counter

import torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from curricle_datasets.core.errors import InputError
from curricle_trainers import distributed
from curricle_trainers.models.loading import CausalLM, empty_model
from curricle_trainers.settings import LoraSettings

log = logging.getLogger(__name__)

ALL_LINEAR = "all-linear"
"""The default target: every linear layer but the head."""


def check_targets(model_path: str, revision: str | None, lora: LoraSettings, trains_vision: bool) -> None:
    """Raises InputError for a target that matches no layer, or that cannot be trained and merged. Reads no weights."""
    if lora.rank and lora.targets:
        lora_config(lora, empty_model(model_path, revision), trains_vision)


def lora_config(lora: LoraSettings, model: CausalLM, trains_vision: bool) -> LoraConfig:
    """Returns peft's settings for the adapter, or raises InputError as `check_targets` does."""
    frozen_pattern = None
    if model.vision:  # the patches' embedding is a convolution, which Qwen names as it does a linear layer
        frozen_pattern = (
            ".*patch_embed.*" if trains_vision else "|".join(f"{re.escape(n)}.*" for n in model.vision.tower)
        )
    layers: set[str] = set()
    idle = []
    for target in lora.targets or [ALL_LINEAR]:
        named = matching_layers(model, target)
        if not named:
            raise InputError(_no_match(model, target))
        trained = [name for name in named if not (frozen_pattern and re.fullmatch(frozen_pattern, name))]
        _check_layers(model, target, trained if trained or not trains_vision else named)
        layers.update(trained)
        if not trained:
            idle.append(target)
    if idle:
        message = (
            f"lora.targets: {', '.join(idle)} matches only layers of the vision tower, "
            "which is trained only on problems with images and without train.freeze_vision"
        )
        if not layers:
            raise InputError(f"{message}. Add a layer of the language model, such as q_proj")
        log.warning(message)
    return LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or lora.rank,
        target_modules=sorted(layers),
        fan_in_fan_out=any(isinstance(model.get_submodule(name), Conv1D) for name in layers),
    )


def matching_layers(model: CausalLM, target: str) -> list[str]:
    """Returns the full names of the modules that a target selects: as in peft, those whose name ends with it."""
    modules = dict(model.named_modules())
    if target.lower() == ALL_LINEAR:
        head = model.get_output_embeddings()
        return [name for name, layer in modules.items() if isinstance(layer, nn.Linear | Conv1D) and layer is not head]
    return [name for name in modules if f".{name}".endswith(f".{target}")]


def weight_change(layer: LoraLayer) -> Tensor:
    """Returns what an adapter adds to its layer's weight, in the same layout. Every rank must call this."""
    embeds = isinstance(layer.get_base_layer(), nn.Embedding)
    if embeds:
        a, b = (distributed.full_tensor(part["default"]) for part in (layer.lora_embedding_A, layer.lora_embedding_B))
    else:
        a, b = (distributed.full_tensor(part["default"].weight) for part in (layer.lora_A, layer.lora_B))
    change = torch.mm(b * layer.scaling["default"], a)
    return change if isinstance(layer.get_base_layer(), nn.Linear) else change.T


def _adaptable(model: CausalLM, layer: nn.Module) -> bool:
    # A subclass of Embedding, such as OPT's positions, may look up other rows than its adapter would.
    embeds = type(layer) is nn.Embedding or layer is model.get_input_embeddings()
    return embeds or isinstance(layer, nn.Linear | Conv1D)


def _check_layers(model: CausalLM, target: str, names: list[str]) -> None:
    owners = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for name in names:
        layer = model.get_submodule(name)
        if not _adaptable(model, layer):
            raise InputError(
                f"lora.targets: {target} matches {name}, a {type(layer).__name__}, and only linear layers and "
                f"embeddings take an adapter. Choose from {', '.join(_choices(model))}"
            )
        if owners[id(layer.weight)] > 1:
            raise InputError(
                f"lora.targets: {target} cannot take an adapter, because this model's head and embeddings are tied: "
                "they are one matrix, so an adapter on either could not be merged for rollouts or for saving. "
                f"Remove {target}, or train every weight with lora.rank: 0"
            )


def _choices(model: CausalLM) -> list[str]:
    names = {name.rpartition(".")[2] for name, layer in model.named_modules() if _adaptable(model, layer)}
    return [ALL_LINEAR, *sorted(name for name in names if not name.isdigit())]


def _no_match(model: CausalLM, target: str) -> str:
    choices = _choices(model)
    paths = [name for name, layer in model.named_modules() if _adaptable(model, layer)]
    hint = ""
    if re.search(r"[*|,\s(\[]", target):
        hint = " Give a list of names, such as [q_proj, v_proj]: patterns are not read."
    elif near := difflib.get_close_matches(target.lower(), paths if "." in target else choices, n=1):
        hint = f" Did you mean {near[0]}?"
    return f"lora.targets: {target} matches no layer of the model.{hint} The choices are {', '.join(choices)}"
