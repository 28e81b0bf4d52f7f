"""Attention with a soft cap over a packed row, as one compiled `flex_attention`. It has not run on a GPU.

The row's tokens form a tree, in which each follows the one before it in its sequence. Numbered depth first, the tokens
that see a key are one range of numbers. So the mask is a few integers for each token, and no key is copied.

In shapes, T is the row's tiles of TILE tokens. The other letters are those of attention.py.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.fx.experimental._config
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from curricle_trainers import fast_paths
from curricle_trainers.models import compiler
from curricle_trainers.models.attention import Layer, Packed
from curricle_trainers.models.packing import Span

TILE = 128
"""The kernel skips, masks or takes whole each square of this many queries and keys."""


class Tree(NamedTuple):
    """A row's mask, as arrays [Q]. Query i sees key j if `number[j] <= number[i] < end[j]`, within its window."""

    number: Any
    """Each token's number, depth first."""
    end: Any
    """The number after that of its last descendant."""
    position: Any
    """Its index in its own sequence."""
    horizon: Any
    """The first position in its window."""


class Mask(NamedTuple):
    """A row's mask on its device."""

    tree: Tree
    tiles: tuple[Tensor, ...]
    """BlockMask's counts [1, 1, T] and indices [1, 1, T, T], in the order of its arguments."""


Kernel = Callable[[Tensor, Tensor, Tensor, Mask, float | None, float | None], Tensor]
"""(q [1, H, Q, D], k [1, G, Q, D], v [1, G, Q, D], mask, scale, cap) -> [1, H, Q, D]."""


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Mask, scale: float | None, cap: float | None) -> Tensor:
    """The Kernel before it is compiled, when it would hold every score."""
    number, end, position, horizon = mask.tree

    def sees(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (number[key] <= number[query]) & (number[query] < end[key]) & (horizon[query] <= position[key])

    def capped(score: Tensor, row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score if cap is None else cap * torch.tanh(score / cap)

    blocks = BlockMask((q.shape[2], k.shape[2]), *mask.tiles, mask_mod=sees)  # type: ignore[misc, arg-type]
    return flex_attention(q, k, v, capped, blocks, scale, enable_gqa=True, kernel_options={"BACKEND": "TRITON"})


@cache
def compiled() -> Kernel:
    """Returns the process's one compiled Kernel."""
    # Sizes that are equal in the first row, such as its tiles and the heads, would be compiled as one constant.
    apart = torch.fx.experimental._config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    return apart(compiler.for_any_length(attend, compiler.inductor, fullgraph=True))


class Flex:
    """The AttentionFn that is `Packed` in one kernel, with no scores in memory.

    A row of one tile takes the plain path, since it would be compiled apart. So does all that follows a failure to
    compile, but for layers that have already run: checkpointing must repeat each as it was.
    """

    def __init__(self, packed: Packed, kernel: Kernel | None = None) -> None:
        self._packed, self._kernel = packed, kernel or compiled()
        self._masks: dict[int | None, Mask] = {}
        self._fused: dict[int, bool] = {}

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns attention's output [1, Q, H, D], for q [1, H, Q, D], and k and v [1, G, Q, D]."""
        if self._fused.setdefault(layer.index, q.shape[2] > TILE and "flex_attention" not in fast_paths.notices):
            try:
                return self.fused(layer, q, k, v)
            except (TorchDynamoException, FailOnRecompileLimitHit) as error:
                compiler.report("flex_attention", error)
                self._fused[layer.index] = False
        return self._packed(layer, q, k, v)

    def fused(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns the same through the kernel, or raises."""
        if layer.window not in self._masks:
            self._masks[layer.window] = _mask(_tree(self._packed.spans, layer.window), q.device)
        # With one type, one order in memory and no autocast, what the check has compiled serves every caller.
        q, k, v = (x.transpose(1, 2).to(v.dtype).contiguous().transpose(1, 2) for x in (q, k, v))
        with torch.autocast(q.device.type, enabled=False):
            return self._kernel(q, k, v, self._masks[layer.window], layer.scale, layer.softcap).transpose(1, 2)


def _tree(spans: Sequence[Span], window: int | None) -> Tree:
    """Returns the mask of a row in which each span comes after its ancestors."""
    sizes = np.array([len(span.tokens) for span in spans])
    totals = sizes.copy()
    for span, size in zip(spans, sizes, strict=True):
        totals[list(span.ancestors)] += size
    firsts = np.zeros_like(sizes)
    free = {-1: 0}  # the next number for a child of each span, and for a root
    for i, span in enumerate(spans):
        parent = span.ancestors[-1] if span.ancestors else -1
        firsts[i] = free[parent]
        free[parent] += totals[i]
        free[i] = firsts[i] + sizes[i]
    within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    position = np.repeat([span.position for span in spans], sizes) + within
    horizon = position - window + 1 if window else np.zeros_like(position)
    return Tree(firsts.repeat(sizes) + within, (firsts + totals).repeat(sizes), position, horizon)


def _mask(tree: Tree, device: torch.device) -> Mask:
    """Returns the mask with its tiles, which are found from each tile's least and greatest values."""
    starts = np.arange(0, len(tree.number), TILE)
    low, high = (Tree(*(bound.reduceat(array, starts) for array in tree)) for bound in (np.minimum, np.maximum))

    def sees(one: Tree, other: Tree) -> np.ndarray:
        """Returns [T, T]: whether `one`'s values are below `other`'s, in each of the mask's three comparisons."""
        after = one.number <= other.number[:, None]
        return after & (one.number[:, None] < other.end) & (one.horizon[:, None] <= other.position)

    whole = sees(high, low)
    if len(tree.number) % TILE:
        whole[-1] = False  # as in torch's own masks, a tile that runs past the row's end is never whole
    partial = np.tril(sees(low, high)) & ~whole
    tiles = []
    for chosen in (partial, whole, partial.T, whole.T):
        tiles += [chosen.sum(1)[None, None], np.argsort(~chosen, axis=1, kind="stable")[None, None]]

    def send(array: np.ndarray) -> Tensor:
        # Views of one buffer would be compiled for their offsets.
        return torch.from_numpy(array.astype(np.int32).ravel().reshape(array.shape)).to(device, non_blocking=True)

    return Mask(Tree(*map(send, tree)), tuple(map(send, tiles)))
