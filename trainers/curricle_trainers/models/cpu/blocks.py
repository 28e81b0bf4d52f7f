"""Blocks of the Llama kind that run the fused layers in place of transformers' own."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from curricle_trainers.models.attention import AttentionFn, Layer
from curricle_trainers.models.cpu.layers import AfterAttention, BeforeAttention, Rotate, arguments
from curricle_trainers.models.dimensions import FUSED_FAMILIES


def supports(layers: Any) -> bool:
    """Returns whether a language model's blocks are the ones written here."""
    return layers.config.model_type in FUSED_FAMILIES and layers.config.hidden_act == "silu"


def fuse(layers: Any) -> None:
    """Fuses the blocks of a language model on the packed path, in place. Its parameters keep their names."""
    for block in layers.layers:
        block.__class__ = _fused_class(block.__class__)


def are_fused(layers: Any) -> bool:
    """Returns whether `fuse` has been applied to a language model."""
    return supports(layers) and hasattr(layers.layers[0], "fused")


@cache
def _fused_class(plain: type[nn.Module]) -> type[nn.Module]:
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return (_forward if "layout" in kwargs else plain.forward)(self, *args, **kwargs)

    return type(plain.__name__, (plain,), {"forward": forward, "fused": True})


def _forward(
    block: Any, hidden_states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], layout: AttentionFn, **_: Any
) -> Tensor:
    """Returns a block's output for `hidden_states` [B, Q, hidden_size]."""
    attention, mlp, x = block.self_attn, block.mlp, hidden_states.flatten(0, 1)
    before = arguments(block.input_layernorm, attention.q_proj, attention.k_proj, attention.v_proj)
    after = arguments(block.post_attention_layernorm, attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
    q, k, v = (y.view(*hidden_states.shape[:2], -1, attention.head_dim) for y in BeforeAttention.apply(x, *before))
    if hasattr(attention, "q_norm"):
        q, k = attention.q_norm(q), attention.k_norm(k)
    q, k = (Rotate.apply(y, *(angles[:, :, None] for angles in position_embeddings)) for y in (q, k))
    attended = layout(layer_of(attention), q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
    flat = AfterAttention.apply(x, attended.reshape(len(x), -1), *after)
    output: Tensor = torch.ops.aten._unsafe_view(flat, hidden_states.shape)  # FSDP warns of a block that returns a view
    return output


def layer_of(attention: Any) -> Layer:
    """Returns the settings of a block's attention."""
    config = attention.config
    window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
    return Layer(attention.layer_idx, attention.scaling, window, None)
