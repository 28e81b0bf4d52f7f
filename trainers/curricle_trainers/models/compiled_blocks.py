"""Compiles a language model's blocks, which fuses their norms, RoPE, activation and adapters. It has not run on a GPU.

Attention stays outside the graphs, so they know nothing of a row's spans or of a layer's index, and all layers and
micro-batches share them. Only `forward` is compiled: FSDP's hooks and checkpointing wrap it as they do the plain one.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from curricle_trainers.models import attention, compiler

FAMILIES = ("gemma2", "llama", "mistral", "qwen2", "qwen2_5_vl_text", "qwen3")
"""The language models whose blocks are known to compile once for all layers. A mixture's shapes depend on its data."""


def compile_blocks(layers: Any) -> None:
    """Compiles the blocks of a language model on the packed path, in place. Its parameters keep their names."""
    _leave_attention_out()
    for block in layers.layers:
        block.__class__ = _compiled_class(block.__class__)


@cache
def _leave_attention_out() -> None:
    AttentionInterface.register(attention.NAME, torch.compiler.disable(AttentionInterface()[attention.NAME]))


@cache
def _compiled_class(plain: type[nn.Module]) -> type[nn.Module]:
    compiled = compiler.for_any_length(plain.forward, compiler.or_as_it_is("compile"), fullgraph=False)

    def forward(self: nn.Module, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if hidden_states.shape[1] == 1:  # a row that keeps an idle rank in step would be compiled apart
            return plain.forward(self, hidden_states, *args, **kwargs)
        # FSDP passes a view, but not when checkpointing repeats the block. Both must meet the same graphs.
        return compiled(self, hidden_states.view_as(hidden_states), *args, **kwargs)

    return type(plain.__name__, (plain,), {"forward": forward})
