"""Attention over packed spans that keeps one copy of each key, and needs no mask.

Each span attends to itself causally, and all the spans below one attend to it in a single call. The parts are merged by
their log-sum-exps, as in Hydragen (arXiv 2402.05099). Shapes are as in attention.py.
"""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from curricle_trainers.models.attention import Layer, Packed

_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


class _Block(NamedTuple):
    """Queries that see the same keys."""

    queries: slice
    keys: slice

    @property
    def causal(self) -> bool:
        return self.queries == self.keys


class Cascade:
    """The AttentionFn for a packed row. A layer with a soft cap, or a window that hides a key, is left to `packed`."""

    def __init__(self, packed: Packed) -> None:
        self._packed = packed
        self._longest = max(span.position + len(span.tokens) for span in packed.spans)
        places = [slice(*ends) for ends in pairwise(accumulate(packed.sizes, initial=0))]
        below: list[list[slice]] = [[] for _ in places]
        for span, place in zip(packed.spans, places, strict=True):
            for runs in (below[ancestor] for ancestor in span.ancestors):
                joins = runs and runs[-1].stop == place.start
                runs.append(slice(runs.pop().start, place.stop) if joins else place)
        self._blocks = [_Block(place, place) for place in places]
        self._blocks += [_Block(run, place) for place, runs in zip(places, below, strict=True) for run in runs]

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if layer.softcap is not None or (layer.window or self._longest) < self._longest or v.dtype != torch.float32:
            return self._packed(layer, q, k, v)
        output: Tensor = _Attention.apply(q, k, v, self._blocks, layer.scale)
        return output


class _Attention(torch.autograd.Function):
    """Attention by blocks, of which the causal ones come first and cover each token once."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, blocks: list[_Block], scale: float | None) -> Tensor:
        _, heads, tokens, head_dim = q.shape
        result = q.new_empty(1, tokens, heads, head_dim)
        output, lse = result.transpose(1, 2), q.new_empty(1, tokens, heads).transpose(1, 2)
        for block in blocks:
            rows, keys = block
            part, part_lse = _flash(q[:, :, rows], k[:, :, keys], v[:, :, keys], 0.0, block.causal, scale=scale)
            if block.causal:
                output[:, :, rows], lse[:, :, rows] = part, part_lse
            else:
                output[:, :, rows].lerp_(part, (part_lse - lse[:, :, rows]).sigmoid_()[..., None])
                lse[:, :, rows] = lse[:, :, rows].logaddexp(part_lse)
        ctx.blocks, ctx.scale = blocks, scale
        ctx.save_for_backward(q, k, v, result, lse)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        """Given the merged output and log-sum-exp, the kernel returns each block's own share of the gradients."""
        q, k, v, result, lse = ctx.saved_tensors
        output, gradient = result.transpose(1, 2), gradient.contiguous().transpose(1, 2)
        totals = [torch.empty_like(x) for x in (q, k, v)]
        for block in ctx.blocks:
            rows, keys = block
            inputs = gradient[:, :, rows], q[:, :, rows], k[:, :, keys], v[:, :, keys], output[:, :, rows]
            shares = _flash_backward(*inputs, lse[:, :, rows], 0.0, block.causal, scale=ctx.scale)
            for total, place, share in zip(totals, (rows, keys, keys), shares, strict=True):
                (Tensor.copy_ if block.causal else Tensor.add_)(total[:, :, place], share)
        return *totals, None, None
