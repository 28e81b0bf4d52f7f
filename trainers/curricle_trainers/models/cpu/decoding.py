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
from curricle_trainers.models.cpu.layers import rotate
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
        self.head = PackedLinear([model.get_output_embeddings()])

    def step(self, tokens: Tensor, positions: Tensor, layout: AttentionFn) -> Tensor:
        """Returns the last hidden states [rows, hidden_size], for tokens [rows] at positions [rows, 1]."""
        x = self._layers.embed_tokens(tokens)
        cos, sin = self._layers.rotary_emb(x, positions)
        rotation = rotate(torch.eye(cos.shape[2])[None], cos, sin)
        for block in self._blocks:
            x = block(x, rotation, layout)
        hidden: Tensor = self._layers.norm(x)
        return hidden


class _PackedBlock:
    """A block in as few operations as may be, since with few rows each costs more to call than to run."""

    def __init__(self, block: Any) -> None:
        attention, mlp = block.self_attn, block.mlp
        self._layer = layer_of(attention)
        self._heads = [own.out_features // attention.head_dim for own in (attention.q_proj, attention.k_proj)]
        self._head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None
        # RMSNorm(x) is x / hypot(|x|, floor) times a constant vector, which goes into the weights that follow.
        first, second = block.input_layernorm, block.post_attention_layernorm
        root = len(first.weight) ** 0.5
        self._floor = torch.tensor(root * first.variance_epsilon**0.5)
        self._qkv = PackedLinear([attention.q_proj, attention.k_proj, attention.v_proj], root * first.weight)
        self._gate_up = PackedLinear([mlp.gate_proj, mlp.up_proj], root * second.weight)
        self._out, self._down = PackedLinear([attention.o_proj]), PackedLinear([mlp.down_proj])

    def __call__(self, x: Tensor, rotation: Tensor, layout: AttentionFn) -> Tensor:
        """Adds the block's output to x [rows, hidden_size], in place. `rotation` is each row's RoPE, [rows, D, D]."""
        (rows, head_dim, _), (heads, kv_heads) = rotation.shape, self._heads
        qk, v = self._qkv(self._unit(x)).view(rows, -1, head_dim).split_with_sizes((heads + kv_heads, kv_heads), 1)
        if self._head_norms:
            parts = zip(self._head_norms, qk.split_with_sizes(self._heads, 1), strict=True)
            qk = torch.cat([norm(part) for norm, part in parts], 1)
        q, k = qk.bmm(rotation).unsqueeze(2).split_with_sizes(self._heads, 1)
        x += self._out(layout(self._layer, q, k, v.unsqueeze(2)).view(rows, -1))
        gated, upped = self._gate_up(self._unit(x)).chunk(2, 1)
        return x.add_(self._down(silu(gated).mul_(upped)))

    def _unit(self, x: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        return x / length.hypot_(self._floor)
