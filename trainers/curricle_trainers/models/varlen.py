"""Attention over a packed row in one call of FlashAttention's variable-length kernel. It has not run on a GPU.

Each span is one of the kernel's sequences. Its queries are its own, and its keys are copies of its ancestors' and its
own. The kernel lines a sequence's last query up with its last key, so its causal mask and its window are the span's.

In shapes, K is the copied keys. The other letters are those of attention.py.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import _varlen_attn, _varlen_attn_backward
from torch.nn.functional import embedding_bag

from curricle_trainers.models.attention import Layer, Packed
from curricle_trainers.models.packing import Span

KEYS_A_CALL = 2**16
COPIES_A_CALL = 4
"""A call holds at most KEYS_A_CALL copied keys, or this many for each token of the row if that is more."""


def supports(head_dim: int, dtype: torch.dtype) -> bool:
    """Returns whether the kernel takes such heads. It caps no scores, and on a GPU before Ampere it fails its check."""
    return dtype == torch.bfloat16 and head_dim % 8 == 0 and head_dim <= 256


class _Call(NamedTuple):
    """The indices for one call of the kernel, on consecutive spans. All tensors are int32."""

    cu_seq_q: Tensor
    """[spans + 1]: where each span's queries begin."""
    cu_seq_k: Tensor
    """[spans + 1]: where each span's copied keys begin."""
    sources: Tensor
    """[K]: the token of the row that each key is a copy of."""
    copies: Tensor
    """[K]: the copied keys, in order of their token."""
    first_copies: Tensor
    """[Q]: where each token's part of `copies` begins."""
    max_q: int
    max_k: int
    queries: int


class Varlen:
    """The AttentionFn that is `Packed` in a number of kernels that does not depend on the number of spans.

    Copies of keys last only as long as a call, and the backward pass makes them again. Only a row with more of them
    than a call may hold, from very many short responses to a long prompt, takes several calls.
    """

    def __init__(self, packed: Packed) -> None:
        starts = np.cumsum([0, *packed.sizes])
        groups = _groups(packed.spans, max(KEYS_A_CALL, COPIES_A_CALL * int(starts[-1])))
        self._calls = [_plan(packed.spans, starts, group, packed.tokens.device) for group in groups]

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns attention's output [1, Q, H, D], for q [1, H, Q, D], and k and v [1, G, Q, D]."""
        if layer.softcap is not None:
            raise ValueError("the variable-length kernel cannot cap scores")
        q, k, v = (x.squeeze(0).transpose(0, 1).to(v.dtype).contiguous() for x in (q, k, v))
        if len(self._calls) == 1:
            return _Attend.apply(q, k, v, layer, self._calls[0])[None]
        parts = zip(q.split([call.queries for call in self._calls]), self._calls, strict=True)
        return torch.cat([_Attend.apply(part, k, v, layer, call) for part, call in parts])[None]


def _groups(spans: Sequence[Span], limit: int) -> list[list[int]]:
    """Returns the indices of the spans, cut into runs that see at most `limit` keys between them."""
    groups: list[list[int]] = [[]]
    used = 0
    for i, span in enumerate(spans):
        keys = span.position + len(span.tokens)
        if used and used + keys > limit:
            groups.append([])
            used = 0
        groups[-1].append(i)
        used += keys
    return groups


def _plan(spans: Sequence[Span], starts: np.ndarray, group: list[int], device: torch.device) -> _Call:
    """Returns the indices for a group of spans, copied to the device at once. `starts` has each span's first token."""
    queries = [len(spans[i].tokens) for i in group]
    keys = [spans[i].position + len(spans[i].tokens) for i in group]
    sources = np.concatenate([np.arange(starts[j], starts[j + 1]) for i in group for j in (*spans[i].ancestors, i)])
    counts = np.bincount(sources, minlength=starts[-1])
    arrays = [np.cumsum([0, *queries]), np.cumsum([0, *keys]), sources, sources.argsort(kind="stable")]
    arrays.append(counts.cumsum() - counts)
    joined = torch.from_numpy(np.concatenate(arrays, dtype=np.int32)).to(device, non_blocking=True)
    cu_seq_q, cu_seq_k, origins, copies, first_copies = joined.split([len(array) for array in arrays])
    return _Call(cu_seq_q, cu_seq_k, origins, copies, first_copies, max(queries), max(keys), sum(queries))


def _mask(layer: Layer) -> tuple[bool, list[int]]:
    """Returns the kernel's `is_causal` and `window_size`, which counts the keys before a query and after it."""
    return (False, [layer.window - 1, 0]) if layer.window else (True, [-1, 0])


class _Attend(torch.autograd.Function):
    """The operators behind torch's `varlen_attn`, which itself would keep the copied keys for the backward pass."""

    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, layer: Layer, call: _Call) -> Tensor:
        causal, window = _mask(layer)
        keys, values = k.index_select(0, call.sources), v.index_select(0, call.sources)
        bounds = call.cu_seq_q, call.cu_seq_k, call.max_q, call.max_k
        output, logsumexp, rng = _varlen_attn(q, keys, values, *bounds, causal, layer.scale, window, enable_gqa=True)
        context.save_for_backward(q, k, v, output, logsumexp, rng)
        context.layer, context.call = layer, call
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, output, logsumexp, rng = context.saved_tensors
        layer, call = context.layer, context.call
        causal, window = _mask(layer)
        keys, values = k.index_select(0, call.sources), v.index_select(0, call.sources)
        bounds = call.cu_seq_q, call.cu_seq_k, call.max_q, call.max_k
        dq, dk, dv = _varlen_attn_backward(
            gradient.contiguous(), q, keys, values, output, logsumexp, *bounds, causal, rng, layer.scale, window
        )
        return dq, _sum_copies(dk, call), _sum_copies(dv, call), None, None


def _sum_copies(gradient: Tensor, call: _Call) -> Tensor:
    """Returns each token's gradient [Q, G, D], from those of its copies [K, G, D].

    A bag is summed in float32 and in a fixed order. `index_add` would round after each term, in the order of arrival.
    """
    sums = embedding_bag(call.copies, gradient.flatten(1), call.first_copies, mode="sum")
    return sums.unflatten(1, gradient.shape[1:])
