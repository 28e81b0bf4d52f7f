"""Attention over packed spans, plugged into transformers' models.

A model computes q, k and v as usual, and hands them to the AttentionFn that was passed to its forward as `layout`. That
decides which tokens see which: `Packed` here, for training and prefill, or the KV cache, for decoding.

In shapes, B is rows, Q is query tokens, K is key tokens, H is query heads, G is key-value heads and D is a head's size.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from curricle_trainers.models.packing import KEY_COPIES, Span
from curricle_trainers.models.tokens import ImageToken, image_in

NAME = "curricle"
"""The `attn_implementation` under which transformers knows this attention."""
CAPPED_QUERIES = 256
"""Queries scored at a time under Gemma 2's soft cap. No fused kernel applies it, so the scores take memory."""

# cuDNN's attention builds a graph for each new shape, and ours change with every sequence and token.
torch.backends.cuda.enable_cudnn_sdp(False)


@dataclass(frozen=True)
class Layer:
    """The attention settings of one transformer layer."""

    index: int
    scale: float | None
    """The factor on q @ k. None means 1 / sqrt(D)."""
    window: int | None
    """How many tokens a query sees under a sliding window, itself included."""
    softcap: float | None
    """The bound c, where scores become c * tanh(score / c)."""


AttentionFn = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]
"""Computes one layer's attention: (layer, q [B, H, Q, D], k [B, G, Q, D], v [B, G, Q, D]) -> [B, Q, H, D]."""


def attend(layer: Layer, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    """Returns attention's output [B, H, Q, D], for q [B, H, Q, D], and k and v [B, H, K, D].

    `bias` broadcasts to [B, H, Q, K] and is added to the scores: -inf hides a key.
    """
    if layer.softcap is None:
        return scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=layer.scale)
    if bias is None or q.shape[2] <= CAPPED_QUERIES:
        return _capped(layer, layer.softcap, q, k, v, bias)
    pieces = zip(q.split(CAPPED_QUERIES, dim=2), bias.split(CAPPED_QUERIES, dim=-2), strict=True)
    return torch.cat(
        [checkpoint(_capped, layer, layer.softcap, q, k, v, b, use_reentrant=False) for q, b in pieces], dim=2
    )


def _capped(layer: Layer, cap: float, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    scores = (q @ k.mT).float() * (layer.scale or q.shape[-1] ** -0.5)
    scores = cap * torch.tanh(scores / cap)
    return (scores if bias is None else scores + bias).softmax(-1).to(v.dtype) @ v


def as_tensor(runs: Iterable[Iterable[int]], device: torch.device | str) -> Tensor:
    """Returns runs of integers end to end, on a device, without waiting for that device's earlier work."""
    return torch.from_numpy(np.fromiter(chain.from_iterable(runs), np.int64)).to(device, non_blocking=True)


def _positions(spans: Sequence[Span], images: Sequence[ImageToken | None]) -> Tensor:
    """Returns the position ids of the packed row, [1, Q]. `images` has each span's image, or None.

    Where an image has a grid they are M-RoPE's, [3, 1, Q]: time, row and column, which for text are all the same.
    """
    if not any(image and image.grid for image in images):
        return as_tensor([range(span.position, span.position + len(span.tokens)) for span in spans], "cpu")[None]
    parts = []
    for span, image in zip(spans, images, strict=True):
        first = span.position + sum(earlier.shift for i in span.ancestors if (earlier := images[i]))
        positions = torch.arange(first, first + len(span.tokens)).repeat(3, 1)
        if image and image.grid:
            columns, rows = image.grid
            start = span.tokens.index(image)
            end = start + columns * rows
            cells = torch.arange(columns * rows)
            offsets = torch.stack([torch.zeros_like(cells), cells // columns, cells % columns])
            positions[:, start:end] = first + start + offsets
            positions[:, end:] += image.shift
        parts.append(positions)
    return torch.cat(parts, dim=1)[:, None]


class Packed:
    """A row of packed spans: the model's inputs for it, and the AttentionFn that keeps its sequences apart.

    Each span's attention is a call of its own, over its ancestors' keys and its own. So no [Q, Q] mask is made, and
    work and memory go only to pairs of tokens that see each other.

    Attributes:
        sizes: The length of each span. They add up to Q.
        tokens: The token ids, [1, Q].
        positions: Each token's position in its own sequence, [1, Q], or [3, 1, Q] with an image's grid.
        images: The images, in the row's order.
    """

    def __init__(self, spans: Sequence[Span], device: torch.device | str) -> None:
        self.spans = spans
        self.sizes = [len(span.tokens) for span in spans]
        self.tokens = as_tensor([span.tokens for span in spans], device)[None]
        # Prompts that agree up to an image's first token agree up to its last, so it lies within one span.
        images = [image_in(span.tokens) for span in spans]
        self.images = [image for image in images if image]
        self.positions = _positions(spans, images).to(device, non_blocking=True)
        self._biases: dict[tuple[int, int, int | None], Tensor] = {}
        self._recomputes = sum(span.position for span in spans) > (KEY_COPIES - 1) * sum(self.sizes)

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns attention's output [1, Q, H, D], for q [1, H, Q, D], and k and v [1, G, Q, D]."""
        repeats = q.shape[1] // k.shape[1]
        queries = q.to(v.dtype).split(self.sizes, dim=2)
        keys, values = (x.to(v.dtype).repeat_interleave(repeats, dim=1).split(self.sizes, dim=2) for x in (k, v))
        outputs = []
        for i, span in enumerate(self.spans):
            inputs = [queries[i]]
            for seen in (*span.ancestors, i):
                inputs += [keys[seen], values[seen]]
            if self._recomputes and torch.is_grad_enabled() and span.position > (KEY_COPIES - 1) * self.sizes[i]:
                outputs.append(checkpoint(self._attend_again, layer, span, *inputs, use_reentrant=False))
            else:
                outputs.append(self._attend(layer, span, *inputs))
        return torch.cat(outputs, dim=1)

    def _attend(self, layer: Layer, span: Span, q: Tensor, *parts: Tensor) -> Tensor:
        """Returns one span's output. `parts` alternate keys and values: each ancestor's, and then the span's own."""
        k, v = torch.cat(parts[::2], dim=2), torch.cat(parts[1::2], dim=2)
        return attend(layer, q, k, v, self._bias(layer, span, v)).transpose(1, 2)

    def _attend_again(self, layer: Layer, span: Span, q: Tensor, *parts: Tensor) -> Tensor:
        """Returns the same as `_attend`, in the form that activation checkpointing runs."""
        # The product gives each part a gradient of its own. A slice of the joined one would keep all of that alive.
        return self._attend(layer, span, q, *(part * 1 for part in parts))

    def _bias(self, layer: Layer, span: Span, like: Tensor) -> Tensor:
        """Returns the causal mask of a span, [its tokens, its ancestors' tokens and its own], within any window."""
        rows, columns = len(span.tokens), span.position + len(span.tokens)
        window = layer.window if layer.window and layer.window < columns else None
        if like.is_cuda and window is None and layer.softcap is None:
            return causal_lower_right(rows, columns)  # never materialised, and admits FlashAttention
        if (rows, columns, window) not in self._biases:
            column = torch.arange(columns, device=like.device)
            distance = column[span.position :, None] - column
            hidden = (distance < 0) | (distance >= (window or columns))
            self._biases[rows, columns, window] = like.new_zeros(rows, columns).masked_fill(hidden, -torch.inf)
        return self._biases[rows, columns, window]


def _forward(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, layout: AttentionFn, **options: Any
) -> tuple[Tensor, None]:
    """Passes transformers' call of an attention implementation on to `layout`. It returns no attention weights."""
    layer = Layer(module.layer_idx, options.get("scaling"), options.get("sliding_window"), options.get("softcap"))
    return layout(layer, q, k, v), None


AttentionInterface.register(NAME, _forward)
