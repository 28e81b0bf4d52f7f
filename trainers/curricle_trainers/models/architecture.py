"""What a model's config says of it: whether it can be trained, its class in transformers, and its language model."""

from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.modeling_layers import GradientCheckpointingLayer

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.dimensions import has_vision_encoder

CausalLM = Any
"""A transformers model. Loading adds `vision`, its family's Vision or None; `forward_path`, its ForwardPath; and
`load_report`, transformers' account of the weights that its files lack or have to spare."""
UNSOUND = {
    "bert-generation": "its tokens see later ones",
    "cpmant": "its tokens see later ones",
    "xlnet": "its tokens see later ones",
    "moshi": "its cache and its forward pass disagree past the sliding window",
    "rwkv": "its forward pass rescales its weights in place",
}
"""The families that transformers lists as causal and that would train wrongly, with the reason."""


def auto_class(config: Any) -> Any:
    """Returns the class that loads all of a checkpoint. Raises InputError unless it holds a causal language model.

    A multimodal checkpoint stays whole even where only its text half is used, so what is saved has its architecture.
    """
    if config.model_type in UNSOUND:
        raise InputError(f"{config.model_type} is not supported: {UNSOUND[config.model_type]}")
    multimodal = has_vision_encoder(config.to_dict()) and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if not (multimodal or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING) or _looks_ahead(config):
        raise InputError(f"{config.model_type} is not a causal language model, which predicts each next token")
    return AutoModelForImageTextToText if multimodal else AutoModelForCausalLM


def _looks_ahead(config: Any) -> bool:
    """Returns whether a token may see later ones. transformers has causal classes for encoders such as BERT too."""
    text = config.get_text_config()
    encoder = type(text) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(text, "is_decoder", False)
    both_ways = getattr(text, "use_bidirectional_attention", None) in (True, "all")
    return bool(encoder or both_ways or config.is_encoder_decoder or not getattr(text, "is_causal", True))


def on_meta_device(config: Any) -> CausalLM:
    """Returns a model's layers with no weights in them."""
    with torch.device("meta"):
        return auto_class(config).from_config(config)


def language_model(model: CausalLM) -> Any:
    """Returns the module that turns tokens into the hidden states that the head reads."""
    decoder = model.base_model.get_decoder()
    # For a few families, such as Llama 4, transformers' look-up ends at a module that has the head in it.
    while decoder.get_output_embeddings() is not None or decoder is model:
        decoder = next(child for child in decoder.children() if hasattr(child, "get_decoder"))
    return decoder


def blocks_of(model: CausalLM) -> list[nn.Module]:
    """Returns the transformer blocks of a model, and of any vision encoder in it."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def encoder_parameters(model: CausalLM) -> set[str]:
    """Returns the names of a multimodal model's parameters that text does not pass through."""
    if model.config.get_text_config() is model.config:
        return set()
    text = {id(p) for part in (language_model(model), model.get_output_embeddings()) for p in part.parameters()}
    return {name for name, parameter in model.named_parameters() if id(parameter) not in text}


class AttentionSizes(NamedTuple):
    """The sizes of a language model's attention."""

    layers: int
    heads: int
    kv_heads: int
    head_dim: int

    @property
    def cache_values(self) -> int:
        """The number of values that one token takes in the KV cache."""
        return 2 * self.layers * self.kv_heads * self.head_dim


def attention_sizes(config: Any) -> AttentionSizes:
    """Returns the sizes in a config. A model with no attention, such as Mamba, counts as having one head."""
    text = config.get_text_config()
    heads = size_of(text, "num_attention_heads") or 1
    head_dim = size_of(text, "head_dim") or size_of(text, "hidden_size") // heads
    kv_heads = size_of(text, "num_key_value_heads") or heads
    return AttentionSizes(size_of(text, "num_hidden_layers"), heads, kv_heads, head_dim)


def size_of(config: Any, name: str) -> int:
    """Returns one of a config's sizes: the largest if its layers differ, and 0 if it has none of that name."""
    layers = config.per_layer_config if config.is_heterogeneous else [config]
    sizes = (getattr(layer, name, None) or 0 for layer in layers)
    return max(max(size) if isinstance(size, list | tuple) else size for size in sizes)
