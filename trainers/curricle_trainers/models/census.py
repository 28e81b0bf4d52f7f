"""Counts a model's parameters by building it on the meta device. Run as a program, it does so for sizes.py."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.architecture import CausalLM, attention_sizes, encoder_parameters, on_meta_device, size_of
from curricle_trainers.models.dimensions import (
    ALL_LINEAR,
    FUSED_FAMILIES,
    VISION_FAMILIES,
    Adaptable,
    ModelDims,
    VisionDims,
)
from curricle_trainers.models.lora import adaptable_layers, frozen_layers, matching_layers, stacked_weights


def census(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of ModelDims for a config.json, or only `refused`, the reason why it cannot be trained."""
    kind = config["model_type"]
    if kind not in CONFIG_MAPPING:
        return {"refused": f"transformers has no model of type {kind}, and a checkpoint's own code is never run"}
    try:
        with TemporaryDirectory() as folder:  # only reading a file decodes it just as loading will
            Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
            return asdict(_measure(on_meta_device(AutoConfig.from_pretrained(folder, trust_remote_code=False))))
    except InputError as error:
        return {"refused": str(error)}
    except Exception as error:  # each family checks its config in its own way
        return {"refused": f"transformers cannot build it from its config.json ({' '.join(str(error).split())})"}


def _measure(model: CausalLM) -> ModelDims:
    config, words = model.config, model.get_input_embeddings().weight
    text, attention = config.get_text_config(), attention_sizes(config)
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)] or [model]
    hidden_size = size_of(text, "hidden_size")
    return ModelDims(
        parameters=model.num_parameters(),
        encoder_parameters=sum(model.get_parameter(name).numel() for name in encoder_parameters(model)),
        embeddings=sum(weight.numel() for weight in {words, model.get_output_embeddings().weight}),
        layer=max(sum(parameter.numel() for parameter in layer.parameters()) for layer in layers),
        adaptable=_adaptable(model),
        hidden_size=hidden_size,
        intermediate_size=_intermediate_size(text) or 4 * hidden_size,
        **attention._asdict(),
        cache_values=attention.cache_values,
        vocabulary=len(words),
        norms=max(2, *(sum("norm" in name for name, _ in layer.named_children()) for layer in layers)),
        normalises_heads=any(name.endswith(".q_norm") for name, _ in model.named_modules()),
        tower=VisionDims.of(config.to_dict()) if config.model_type in VISION_FAMILIES else None,
        fuses=text.model_type in FUSED_FAMILIES,
    )


def _intermediate_size(text: Any) -> int:
    dense, chosen = size_of(text, "intermediate_size"), size_of(text, "num_experts_per_tok")
    expert = size_of(text, "moe_intermediate_size") or dense
    shared = size_of(text, "shared_expert_intermediate_size") or size_of(text, "n_shared_experts") * expert
    return max(dense, chosen * expert + shared)


def _adaptable(model: CausalLM) -> tuple[Adaptable, ...]:
    linear, tower = set(matching_layers(model, ALL_LINEAR)), frozen_layers(model, trains_vision=False)

    def sides(layer: Any) -> int:
        stacks = stacked_weights(layer).values()
        return sum(len(stack) * sum(stack.shape[1:]) for stack in stacks) or sum(layer.weight.shape)

    return tuple(
        Adaptable(name, sides(model.get_submodule(name)), name in linear, name in tower)
        for name in adaptable_layers(model)
    )


if __name__ == "__main__":
    print(json.dumps([census(config) for config in json.load(sys.stdin)]))
