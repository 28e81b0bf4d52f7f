"""Decodes with a copy of a model's weights that is packed once for all the tokens of a rollout.

With few rows, a plain product spends most of its time packing the weights again.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from curricle_trainers.models.architecture import CausalLM, language_model
from curricle_trainers.models.attention import AttentionFn
from curricle_trainers.models.cpu.blocks import are_fused, layer_of
from curricle_trainers.models.cpu.layers import normalise, rotate
from curricle_trainers.models.cpu.matmul import CAN_PACK, PackedLinear
from curricle_trainers.runtime import PACKED_BYTES


def packed_copy(model: CausalLM) -> "PackedCopy | None":
    """Returns a copy to decode with, if the model has fused blocks and is small enough to hold twice."""
    small = sum(weight.nbytes for weight in model.parameters()) <= PACKED_BYTES
    return PackedCopy(model) if CAN_PACK and small and are_fused(language_model(model)) else None


class PackedCopy:
    """A language model that reads one token a row. Layers with the same input are one product."""

    def __init__(self, model: CausalLM) -> None:
        self._layers = language_model(model)
        self._blocks = [_PackedBlock(block) for block in self._layers.layers]
        self.head = PackedLinear(model.get_output_embeddings())

    def step(self, tokens: Tensor, positions: Tensor, layout: AttentionFn) -> Tensor:
        """Returns the last hidden states [rows, hidden_size], for tokens [rows] at positions [rows, 1]."""
        x = self._layers.embed_tokens(tokens)
        cos, sin = (angles[:, None] for angles in self._layers.rotary_emb(x, positions))
        for block in self._blocks:
            x = block(x, cos, sin, layout)
        hidden: Tensor = self._layers.norm(x)
        return hidden


class _PackedBlock:
    def __init__(self, block: Any) -> None:
        attention, mlp = block.self_attn, block.mlp
        self._attention, self._layer = attention, layer_of(attention)
        self._heads = [own.out_features // attention.head_dim for own in (attention.q_proj, attention.k_proj)]
        self._epsilon = block.input_layernorm.variance_epsilon
        self._norms = block.input_layernorm.weight, block.post_attention_layernorm.weight
        self._qkv = PackedLinear(attention.q_proj, attention.k_proj, attention.v_proj)
        self._out, self._down = PackedLinear(attention.o_proj), PackedLinear(mlp.down_proj)
        self._gate_up = PackedLinear(mlp.gate_proj, mlp.up_proj)
        self._norms_heads = hasattr(attention, "q_norm")

    def __call__(self, x: Tensor, cos: Tensor, sin: Tensor, layout: AttentionFn) -> Tensor:
        """Adds the block's output to x [rows, hidden_size], in place. `cos` and `sin` are [rows, 1, 1, D]."""
        heads, kv_heads = self._heads
        qkv = self._qkv(normalise(x, self._epsilon)[0].mul_(self._norms[0])).view(len(x), heads + 2 * kv_heads, 1, -1)
        qk, v = qkv.split_with_sizes((heads + kv_heads, kv_heads), 1)
        if self._norms_heads:
            q, k = qk.split_with_sizes(self._heads, 1)
            qk = torch.cat([self._attention.q_norm(q), self._attention.k_norm(k)], 1)
        q, k = rotate(qk, cos, sin).split_with_sizes(self._heads, 1)
        x += self._out(layout(self._layer, q, k, v).view(len(x), -1))
        gated, upped = self._gate_up(normalise(x, self._epsilon)[0].mul_(self._norms[1])).chunk(2, 1)
        return x.add_(self._down(silu(gated).mul_(upped)))
