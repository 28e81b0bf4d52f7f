"""The torch engine's KV cache: allocated once, written in place, and shrunk as sequences finish."""

from collections.abc import Sequence

import torch
from torch import Tensor

from curricle_trainers.models.attention import Layer, Packed, attend
from curricle_trainers.models.tokens import Tokens, image_in


class Cache:
    """A row a sequence. Contexts end at one column, so every row's next token goes in the same place."""

    def __init__(self, contexts: Sequence[Tokens], new_tokens: int, device: str) -> None:
        self._lengths = [len(context) for context in contexts]
        self.column = max(self._lengths)
        self._width = self.column + new_tokens
        self._starts = self.column - torch.tensor(self._lengths, device=device)
        shifts = [image.shift if (image := image_in(context)) else 0 for context in contexts]
        self._origins = self._starts - torch.tensor(shifts, device=device)
        self._layers: dict[int, Tensor] = {}
        self._biases: dict[int | None, Tensor] = {}

    @property
    def positions(self) -> Tensor:
        """[rows, 1]: those of the next tokens."""
        return (self.column - self._origins)[:, None]

    def prefill(self, packed: Packed, rows: Sequence[int], paths: Sequence[tuple[int, ...]]) -> "_Prefill":
        """A layout that computes `packed`, and copies the spans of each path into its row."""
        return _Prefill(self, packed, rows, paths)

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The layout of decoding: one new token a row."""
        rows, heads, _, width = q.shape
        keys, values = self.storage(layer, k)[:, :rows, :, : self.column + 1]
        keys[:, :, -1:], values[:, :, -1:] = k, v
        # The heads that share a key become that key's queries, so the cache is never repeated.
        grouped = q.reshape(rows, k.shape[1], -1, width)
        return attend(layer, grouped, keys, values, self._bias(layer, k)).reshape(rows, 1, heads, width)

    def advance(self, finished: Sequence[bool]) -> list[int]:
        """Moves to the next column, filling finished rows from the end. Gives each row's former place."""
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
        """[2, rows, G, columns, D]: keys and values."""
        if layer.index not in self._layers:
            storage = like.new_empty(2, len(self._lengths), like.shape[1], self._width, like.shape[3])
            storage[:, :, :, : self.column] = 0  # a masked NaN would still spread
            self._layers[layer.index] = storage
        return self._layers[layer.index]

    def _bias(self, layer: Layer, like: Tensor) -> Tensor:
        if layer.window not in self._biases:
            first = self._starts.clamp(min=self.column + 1 - layer.window) if layer.window else self._starts
            hidden = torch.arange(self.column + 1, device=like.device) < first[:, None]
            self._biases[layer.window] = like.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)[:, None, None]
        return self._biases[layer.window]


class _Prefill:
    def __init__(self, cache: Cache, packed: Packed, rows: Sequence[int], paths: Sequence[tuple[int, ...]]) -> None:
        self._cache, self._packed = cache, packed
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
