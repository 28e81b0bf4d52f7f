"""Loads a transformers model, gives it our attention, and checks that its logits stay the same."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, logging

from curricle_datasets.core.errors import InputError
from curricle_datasets.picture import Picture
from curricle_trainers.models import attention, onednn
from curricle_trainers.models.attention import AttentionFn, Packed
from curricle_trainers.models.packing import pack
from curricle_trainers.models.tokens import Tokens, image_in
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.runtime import Runtime

CausalLM = Any
"""A transformers model, with the attribute `vision`: its family's Vision, or None for a text model."""

CHECKED_LAYERS = 4
"""How many of a model's layers are loaded to compare our attention with transformers' own."""


def load_model(runtime: Runtime, dtype: str) -> CausalLM:
    """Returns the model as published, on the CPU, with dropout off. Raises InputError if it cannot be packed."""
    _require_packable(runtime.model, runtime.revision)
    model = _read(runtime.model, runtime.revision, dtype=getattr(torch, dtype))
    _use_our_attention(model)
    onednn.accelerate(model)
    return model


def empty_model(name: str, revision: str | None) -> CausalLM:
    """Returns the model's layers on the meta device, without reading its weights."""
    vision, config = load_vision(name, revision), AutoConfig.from_pretrained(name, revision=revision)
    with torch.device("meta"):
        model = (AutoModelForImageTextToText if vision else AutoModelForCausalLM).from_config(config)
    model.vision = vision
    return model


def _read(name: str, revision: str | None, **options: Any) -> CausalLM:
    vision = load_vision(name, revision)
    kind = AutoModelForImageTextToText if vision else AutoModelForCausalLM
    model = kind.from_pretrained(name, revision=revision, attn_implementation="eager", **options)
    model.vision = vision
    return model


def _use_our_attention(model: CausalLM) -> None:
    parts = {"text_config": attention.NAME, "vision_config": "sdpa"}
    model.set_attn_implementation(parts if model.vision else attention.NAME)


def hidden_states(
    model: CausalLM, tokens: Tensor, positions: Tensor, layout: AttentionFn, images: Sequence[Tensor] = ()
) -> Tensor:
    """Returns the last hidden states [B, Q, hidden_size], for tokens and positions [B, Q].

    `layout` computes attention. `images` are the embeddings that replace the image tokens, in order.
    """
    options = {"position_ids": positions, "use_cache": False, "layout": layout}
    if not images:
        return model.base_model(input_ids=tokens, **options)[0]
    words = model.get_input_embeddings()(tokens.clamp(min=0))
    embeddings = words.masked_scatter(tokens[..., None] < 0, torch.cat(list(images)).to(words.dtype))
    return model.base_model(inputs_embeds=embeddings, **options)[0]


def logits(model: CausalLM, hidden: Tensor) -> Tensor:
    """Returns the float32 logits [N, vocabulary] of hidden states [N, hidden_size]."""
    scores = model.get_output_embeddings()(hidden).float()
    cap = getattr(model.config, "final_logit_softcapping", None)
    return cap * torch.tanh(scores / cap) if cap else scores


@cache
@torch.no_grad()
def _require_packable(name: str, revision: str | None) -> None:
    """Raises InputError unless the model's logits on packed sequences equal transformers' own.

    A model that mixes tokens outside attention, or scales its logits, would train wrongly in silence. The first layers
    are compared in float32, since in bfloat16 rounding alone can be as large as a fault.
    """
    config = AutoConfig.from_pretrained(name, revision=revision)
    text = config
    if load_vision(name, revision):
        text, tower = config.text_config, config.vision_config
        setattr(tower, "depth" if hasattr(tower, "depth") else "num_hidden_layers", 1)
    kinds = getattr(text, "layer_types", None) or []
    if set(kinds) <= {"full_attention", "sliding_attention"}:
        text.num_hidden_layers = min(text.num_hidden_layers, CHECKED_LAYERS)
        if kinds:
            text.layer_types = kinds[:CHECKED_LAYERS]
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # or it would list the weights of the other layers
        try:
            model = _read(name, revision, config=config, dtype=torch.float32)
        finally:
            logging.set_verbosity(verbosity)
        if _packed_logits_agree(model):
            return
    raise InputError(
        f"model: {name} ({config.model_type}) is not supported: on packed sequences its logits would "
        "differ from transformers' own. Decoders like Llama, Qwen2, Qwen3 and Gemma 2 are supported"
    )


def _packed_logits_agree(model: CausalLM) -> bool:
    vision, tails = model.vision, [(5, 6), (8, 9)]
    contexts: list[Tokens] = [(3, 4), (3, 7)]
    if vision:
        pictures = [Picture.drawn(_fractal, size) for size in ((112, 56), (56, 84))]
        contexts = [vision.expand((3, vision.placeholder, 4), vision.image_token(p, 112 * 56)) for p in pictures]
    expected = torch.cat(
        [_unpacked_logits(model, context + tail)[-2:] for context, tail in zip(contexts, tails, strict=True)]
    )
    _use_our_attention(model)
    packed = Packed(pack(contexts, tails)[0], "cpu")
    images = list(vision.encode(model, packed.images, torch.float32).values()) if vision else []
    found = logits(model, hidden_states(model, packed.tokens, packed.positions, packed, images)[0, -4:])
    return bool((found - expected).norm() <= 1e-3 * expected.norm())


def _unpacked_logits(model: CausalLM, sequence: Tokens) -> Tensor:
    """Returns one sequence's logits [Q, vocabulary], with transformers placing any image and counting positions."""
    tokens, inputs = torch.tensor([sequence]), {}
    if image := image_in(sequence):
        inputs = {**model.vision.process(image), "mm_token_type_ids": (tokens < 0).int()}
        tokens = torch.tensor([model.vision.plain(sequence)])
    return model(tokens, use_cache=False, **inputs).logits[0]


def _fractal(size: tuple[int, int]) -> PIL.Image.Image:
    return PIL.Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20)
