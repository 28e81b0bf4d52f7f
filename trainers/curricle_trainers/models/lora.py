"""LoRA adapters: the layers that `lora.targets` names, and the change that an adapter makes to a weight."""

import difflib
import logging
import re
from collections import Counter

import torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer, ParamWrapper
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from curricle_datasets.core.errors import InputError
from curricle_trainers import distributed
from curricle_trainers.models.architecture import CausalLM, encoder_parameters
from curricle_trainers.models.dimensions import ALL_LINEAR, VISION_FAMILIES, selects
from curricle_trainers.models.loading import empty_model
from curricle_trainers.settings import LoraSettings

log = logging.getLogger(__name__)

MAMBA_FAMILIES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
"""The families whose `out_proj` peft refuses to adapt."""


def check_targets(model_path: str, revision: str | None, lora: LoraSettings, trains_vision: bool) -> None:
    """Raises InputError for a target that matches no layer, or that cannot be trained and merged. Reads no weights."""
    if lora.rank and lora.targets:
        lora_config(lora, empty_model(model_path, revision), trains_vision)


def lora_config(lora: LoraSettings, model: CausalLM, trains_vision: bool) -> LoraConfig:
    """Returns peft's settings for the adapter, or raises InputError as `check_targets` does."""
    frozen = frozen_layers(model, trains_vision)
    layers: set[str] = set()
    idle = []
    for target in lora.targets or [ALL_LINEAR]:
        named = matching_layers(model, target)
        if not named:
            raise InputError(_no_match(model, target))
        trained = [name for name in named if name not in frozen]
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
    experts = {name: stacked_weights(model.get_submodule(name)) for name in sorted(layers)}
    return LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or lora.rank,
        target_modules=[name for name, stacks in experts.items() if not stacks],
        target_parameters=[f"{name}.{stack}" for name, stacks in experts.items() for stack in stacks] or None,
        fan_in_fan_out=any(isinstance(model.get_submodule(name), Conv1D) for name in layers),
    )


def frozen_layers(model: CausalLM, trains_vision: bool) -> set[str]:
    """Returns the names of the layers of a multimodal model's encoders that get no adapter."""
    layers = {name.rpartition(".")[0] for name in encoder_parameters(model)}
    if trains_vision and model.config.model_type in VISION_FAMILIES:
        # The patches' embedding is a convolution, which Qwen names as it does a linear layer.
        return {name for name in layers if "patch_embed" in name}
    return layers


def matching_layers(model: CausalLM, target: str) -> list[str]:
    """Returns the full names of the modules that a target selects."""
    if target.lower() == ALL_LINEAR:
        head = model.get_output_embeddings()
        return [name for name, layer in model.named_modules() if _is_linear(model, name) and layer is not head]
    return [name for name, _ in model.named_modules() if selects(target, name)]


def stacked_weights(layer: nn.Module) -> dict[str, Tensor]:
    """Returns the weights of a mixture's fused experts by name, with a matrix for each expert. Others have none."""
    own = layer.named_parameters(recurse=False) if "Experts" in type(layer).__name__ else ()
    return {name: weight for name, weight in own if weight.ndim == 3}


def adaptable_layers(model: CausalLM) -> list[str]:
    """Returns the full names of the modules that can take an adapter."""
    # A subclass of Embedding, such as OPT's positions, may look up other rows than its adapter would.
    words = model.get_input_embeddings()
    return [
        name
        for name, layer in model.named_modules()
        if type(layer) is nn.Embedding or layer is words or _is_linear(model, name) or stacked_weights(layer)
    ]


def adapters_by_weight(model: CausalLM) -> dict[str, LoraLayer]:
    """Returns each adapter in a model, by transformers' name for the weight that it changes."""
    return {
        f"{name.replace('.base_layer', '')}.{getattr(layer, 'parameter_name', 'weight')}": layer
        for name, layer in model.named_modules()
        if isinstance(layer, LoraLayer)
    }


def weight_change(layer: LoraLayer) -> Tensor:
    """Returns what an adapter adds to its layer's weight, in the same layout. Every rank must call this."""
    base = layer.get_base_layer()
    if isinstance(base, nn.Embedding):
        a, b = (distributed.full_tensor(part["default"]) for part in (layer.lora_embedding_A, layer.lora_embedding_B))
    else:
        a, b = (distributed.full_tensor(part["default"].weight) for part in (layer.lora_A, layer.lora_B))
    b = b * layer.scaling["default"]
    if isinstance(layer, ParamWrapper):  # A is [experts x rank, in], and B is [out, rank x experts]
        experts = layer.num_experts
        change = b.unflatten(1, (-1, experts)).permute(2, 0, 1) @ a.unflatten(0, (experts, -1))
        return change.mT if getattr(base, "is_transposed", False) else change
    change = torch.mm(b, a)
    return change if isinstance(base, nn.Linear) else change.T


def _is_linear(model: CausalLM, name: str) -> bool:
    """Returns whether a module is a linear layer that its model calls as one, so that an adapter on it would act."""
    layer = model.get_submodule(name)
    parent, _, own = name.rpartition(".")
    if re.search("Router|Grouped", type(layer).__name__) or not isinstance(layer, nn.Linear | Conv1D):
        return False
    # Mamba's layers multiply by these weights themselves, or hand them to a fused kernel.
    mamba = model.config.model_type in MAMBA_FAMILIES or "Mamba" in type(model.get_submodule(parent)).__name__
    return not (mamba and own in ("out_proj", "dt_proj"))


def _check_layers(model: CausalLM, target: str, names: list[str]) -> None:
    owners = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    adaptable = set(adaptable_layers(model))
    for name in names:
        layer = model.get_submodule(name)
        if name not in adaptable:
            raise InputError(
                f"lora.targets: {target} matches {name}, a {type(layer).__name__}, which takes no adapter. "
                f"Choose from {', '.join(_choices(model))}"
            )
        if any(owners[id(weight)] > 1 for weight in layer.parameters()):
            raise InputError(
                f"lora.targets: {target} cannot take an adapter, because this model's head and embeddings are tied: "
                "they are one matrix, so an adapter on either could not be merged for rollouts or for saving. "
                f"Remove {target}, or train every weight with lora.rank: 0"
            )


def _choices(model: CausalLM) -> list[str]:
    names = {name.rpartition(".")[2] for name in adaptable_layers(model)}
    return [ALL_LINEAR, *sorted(name for name in names if not name.isdigit())]


def _no_match(model: CausalLM, target: str) -> str:
    choices = _choices(model)
    paths = adaptable_layers(model)
    hint = ""
    if re.search(r"[*|,\s(\[]", target):
        hint = " Give a list of names, such as [q_proj, v_proj]: patterns are not read."
    elif "experts" in choices and target in ("gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"):
        hint = " This model's experts are fused, and the target `experts` adapts all their matrices."
    elif near := difflib.get_close_matches(target.lower(), paths if "." in target else choices, n=1):
        hint = f" Did you mean {near[0]}?"
    return f"lora.targets: {target} matches no layer of the model.{hint} The choices are {', '.join(choices)}"
