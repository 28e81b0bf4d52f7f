"""The torch engine's KV cache: allocated once, written in place, and shrunk as sequences finish.

In shapes, H is query heads, G is key-value heads and D is a head's size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from curricle_trainers.models.attention import Layer, Packed, attend
from curricle_trainers.models.tokens import Tokens, image_in


class KVCache:
    """The keys and values of a batch that is being decoded, and the AttentionFn that decodes one token a row.

    Each sequence has a row. Contexts are aligned on the right, so every row's next token goes in the same column:

        row 0   . . c c c n n _ _      c: context    n: decoded so far
        row 1   c c c c c n n _ _      .: masked     _: free
                              ^ column

    Call the model with `prefill`'s result to fill in the contexts. Then, for each token, call it with the cache itself
    and call `advance`. Unfinished rows are kept at the top, so a step reads a slice and copies nothing.
    """

    def __init__(self, contexts: Sequence[Tokens], new_tokens: int, device: str) -> None:
        self._lengths = [len(context) for context in contexts]
        self.column = max(self._lengths)
        self._capacity = self.column + new_tokens
        # For each row, the column of its first token, and the column that counts as position 0.
        self._starts = self.column - torch.tensor(self._lengths, device=device)
        shifts = [image.shift if (image := image_in(context)) else 0 for context in contexts]
        self._origins = self._starts - torch.tensor(shifts, device=device)
        self._layers: dict[int, Tensor] = {}
        self._biases: dict[int | None, Tensor] = {}

    @property
    def positions(self) -> Tensor:
        """The position ids of the next tokens, [rows, 1]."""
        return (self.column - self._origins)[:, None]

    def prefill(self, packed: Packed, rows: Sequence[int], paths: Sequence[tuple[int, ...]]) -> "_Prefill":
        """Returns an AttentionFn that attends as `packed` does, and stores the contexts' keys and values here.

        `paths[i]` lists the spans of `packed` that make up the context of row `rows[i]`.
        """
        return _Prefill(self, packed, rows, paths)

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores k and v [rows, G, 1, D], and returns attention's output [rows, 1, H, D] for q [rows, H, 1, D]."""
        rows, heads, _, head_dim = q.shape
        keys, values = self.storage(layer, k)[:, :rows, :, : self.column + 1]
        keys[:, :, -1:], values[:, :, -1:] = k, v
        # The heads that share a key become that key's queries, so the cache is never repeated.
        grouped = q.reshape(rows, k.shape[1], -1, head_dim)
        return attend(layer, grouped, keys, values, self._bias(layer, k)).reshape(rows, 1, heads, head_dim)

    def advance(self, finished: Sequence[bool]) -> list[int]:
        """Moves to the next column and drops the finished rows. Returns the former index of each row that is left.

        The last unfinished rows move into the gaps, so that as few as possible are copied.
        """
        self.column += 1
        self._biases.clear()
        order = list(range(len(finished) - sum(finished)))
        holes = [row for row in order if finished[row]]
        movers = [row for row in range(len(order), len(finished)) if not finished[row]]
        for hole, mover in zip(holes, movers, strict=True):
            order[hole] = mover
        if holes:
            for storage in self._layers.values():
                storage[:, holes, :, : self.column] = storage[:, movers, :, : self.column]
        if any(finished):
            self._starts, self._origins = self._starts[order], self._origins[order]
        return order

    def storage(self, layer: Layer, like: Tensor) -> Tensor:
        """Returns a layer's keys and values, [2, rows, G, columns, D], allocated on first use to match `like`."""
        if layer.index not in self._layers:
            storage = like.new_empty(2, len(self._lengths), like.shape[1], self._capacity, like.shape[3])
            storage[:, :, :, : self.column] = 0  # a masked NaN would still spread
            self._layers[layer.index] = storage
        return self._layers[layer.index]

    def _bias(self, layer: Layer, like: Tensor) -> Tensor:
        """Returns the mask [rows, 1, 1, columns so far] that hides padding, and whatever has left a sliding window."""
        if layer.window not in self._biases:
            first = self._starts.clamp(min=self.column + 1 - layer.window) if layer.window else self._starts
            hidden = torch.arange(self.column + 1, device=like.device) < first[:, None]
            self._biases[layer.window] = like.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)[:, None, None]
        return self._biases[layer.window]


class _Prefill:
    """The AttentionFn of `KVCache.prefill`. A prefix is computed once, and copied into every row that has it."""

    def __init__(self, cache: KVCache, packed: Packed, rows: Sequence[int], paths: Sequence[tuple[int, ...]]) -> None:
        self._cache, self._packed = cache, packed
        # Token `_sources[i]` of the packed row goes to the cache at `_rows[i]`, `_columns[i]`.
        places = torch.arange(sum(packed.sizes)).split(packed.sizes)
        sources = [torch.cat([places[span] for span in path] or [places[0][:0]]) for path in paths]
        device = packed.tokens.device
        self._sources = torch.cat(sources).to(device)
        self._rows = torch.cat([torch.full_like(s, row) for row, s in zip(rows, sources, strict=True)]).to(device)
        self._columns = torch.cat([torch.arange(cache.column - len(s), cache.column) for s in sources]).to(device)

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        for stored, new in zip(self._cache.storage(layer, k), (k, v), strict=True):
            stored[self._rows, :, self._columns] = new[0].transpose(0, 1)[self._sources]
        return self._packed(layer, q, k, v)
