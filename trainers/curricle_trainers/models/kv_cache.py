"""The torch engine's KV cache: one copy of each prompt, allocated once, and shrunk as sequences finish.

In shapes, H is query heads, G is key-value heads and D is a head's size.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from curricle_trainers.models.attention import AttentionFn, Layer, Packed
from curricle_trainers.models.tokens import Tokens, image_in


def group_sizes(prompts: Sequence[Tokens]) -> list[int]:
    """Returns how many consecutive rows share each stored copy of a prompt.

    Every group is padded to the largest, so one of over twice the mean is cut.
    """
    runs = [len(list(run)) for _, run in groupby(prompts)]
    most = 2 * len(prompts) // len(runs)
    return [min(most, run - start) for run in runs for start in range(0, run, most)]


class KVCache:
    """The keys and values of a batch that is being decoded, and the AttentionFn that decodes one token a row.

    A group of rows shares a context, which its queries read together. Contexts are aligned on the right, and each row
    has the tokens that it has decoded to itself:

        group 0   . . c c c      row 0   n n _ _      c: context    n: decoded so far
                                 row 1   n n _ _      .: masked     _: free
        group 1   c c c c c      row 2   n n _ _

    Call the model with `prefill`'s result to fill in the contexts. Then, for each token, call it with the cache itself
    and call `advance`. Unfinished rows and groups are kept at the top, so a step reads slices.
    """

    def __init__(self, contexts: Sequence[Tokens], most_rows: int, new_tokens: int, device: str) -> None:
        """Each context begins as a group of one row."""
        self._device, self._most_rows, self._new_tokens, self._decoded = device, most_rows, new_tokens, 0
        self._lengths = [len(context) for context in contexts]
        self._columns = max(1, *self._lengths)
        self._groups = list(range(len(contexts)))
        """The group of each row."""
        shifts = [image.shift if (image := image_in(context)) else 0 for context in contexts]
        self._origins = torch.tensor(self._lengths, device=device) + torch.tensor(shifts, device=device)
        self._shared: dict[int, Tensor] = {}
        """Each layer's keys and values of the contexts, [2, groups, G, columns, D]."""
        self._own: dict[int, Tensor] = {}
        """Each layer's keys and values of the decoded tokens, [2, rows, G, new_tokens, D]."""
        self._seats: tuple[Tensor, Tensor] | None = None
        self._biases: dict[int | None, Tensor] = {}

    @property
    def positions(self) -> Tensor:
        """The position ids of the next tokens, [rows, 1]."""
        return (self._origins + self._decoded)[:, None]

    def prefill(
        self, packed: Packed, attend: AttentionFn, groups: Sequence[int], paths: Sequence[tuple[int, ...]]
    ) -> AttentionFn:
        """Returns an AttentionFn that calls `attend`, and stores the contexts' keys and values here.

        `paths[i]` lists the spans of `packed` that make up the context of `groups[i]`.
        """
        places = torch.arange(sum(packed.sizes)).split(packed.sizes)
        parts = [torch.cat([places[span] for span in path] or [places[0][:0]]) for path in paths]
        # Token `sources[i]` of the packed row goes to the group `owners[i]`, in `columns[i]`.
        sources = torch.cat(parts).to(self._device)
        owners = torch.cat([torch.full_like(part, g) for g, part in zip(groups, parts, strict=True)]).to(self._device)
        columns = torch.cat([torch.arange(self._columns - len(part), self._columns) for part in parts]).to(self._device)

        def store_and_attend(layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            for stored, new in zip(self._storage(layer, v)[0], (k, v), strict=True):
                stored[owners, :, columns] = new[0].transpose(0, 1)[sources]
            return attend(layer, q, k, v)

        return store_and_attend

    def __call__(self, layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores k and v [rows, G, 1, D], and returns attention's output [rows, 1, H, D] for q [rows, H, 1, D]."""
        (rows, heads, _, head_dim), kv_heads, seen = q.shape, k.shape[1], self._decoded + 1
        shared, own = self._storage(layer, v)
        shared, own = shared[:, : len(self._lengths)], own[:, :rows]
        own[:, :, :, self._decoded] = torch.stack((k, v))[:, :, :, 0]
        first = max(0, seen - (layer.window or seen))
        (keys, values), (own_keys, own_values) = shared.flatten(1, 2), own[:, :, :, first:seen].flatten(1, 2)
        to_groups, to_rows = self._seats = self._seats or self._seat(kv_heads)

        def by_group(x: Tensor) -> Tensor:
            """[rows x G, H / G, n] -> [groups x G, seats x H / G, n]"""
            return x.index_select(0, to_groups).view(len(keys), -1, x.shape[2])

        def by_row(x: Tensor) -> Tensor:
            return x.view(len(to_groups), -1, x.shape[2]).index_select(0, to_rows)

        # The heads that share a key become that key's queries, so the cache is never repeated.
        q = q.float().reshape(rows * kv_heads, -1, head_dim) * (layer.scale or head_dim**-0.5)
        scores = torch.cat((by_row(by_group(q).bmm(keys.float().mT)), q.bmm(own_keys.float().mT)), 2)
        if layer.softcap is not None:
            scores.div_(layer.softcap).tanh_().mul_(layer.softcap)
        scores.view(rows, heads, -1).add_(self._bias(layer.window, seen - first))
        on_context, on_own = scores.softmax(2).to(v.dtype).split_with_sizes((self._columns, seen - first), 2)
        output = by_row(by_group(on_context).bmm(values)).baddbmm_(on_own, own_values)
        return output.view(rows, 1, heads, head_dim)

    def advance(self, branches: Sequence[int]) -> list[int]:
        """Moves to the next token, with `branches[i]` copies of row i. Returns the former index of each new row."""
        self._decoded += 1
        self._biases.clear()
        if set(branches) == {1}:
            return list(range(len(branches)))
        rows = _rearrange(branches, self._own, self._decoded)
        live = {self._groups[row] for row in rows}
        groups = _rearrange([group in live for group in range(len(self._lengths))], self._shared, self._columns)
        renamed = {old: new for new, old in enumerate(groups)}
        self._groups = [renamed[self._groups[row]] for row in rows]
        self._lengths = [self._lengths[group] for group in groups]
        self._origins, self._seats = self._origins[rows], None
        return rows

    def _storage(self, layer: Layer, like: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a layer's shared and own tensors, allocated on first use to match `like`."""
        if layer.index not in self._own:
            _, kv_heads, _, head_dim = like.shape
            # A masked NaN would still spread.
            self._shared[layer.index] = like.new_zeros(2, len(self._lengths), kv_heads, self._columns, head_dim)
            self._own[layer.index] = like.new_empty(2, self._most_rows, kv_heads, self._new_tokens, head_dim)
        return self._shared[layer.index], self._own[layer.index]

    def _seat(self, kv_heads: int) -> tuple[Tensor, Tensor]:
        """Returns the flat (row, head) in each (group, head, seat), and the inverse. An empty seat has the first."""
        taken: Counter[int] = Counter()
        seats = []
        for group in self._groups:
            seats.append(taken[group])
            taken[group] += 1
        size = max(taken.values())
        groups = torch.tensor(self._groups)[:, None] * kv_heads + torch.arange(kv_heads)
        to_rows = (groups * size + torch.tensor(seats)[:, None]).flatten()
        to_groups = to_rows.new_zeros(len(taken) * kv_heads * size).scatter_(0, to_rows, torch.arange(len(to_rows)))
        return to_groups.to(self._device), to_rows.to(self._device)

    def _bias(self, window: int | None, own: int) -> Tensor:
        """Returns the mask [rows, 1, columns + own] that hides padding, and the context that has left a window."""
        if window not in self._biases:
            room = self._columns if window is None else max(0, window - self._decoded - 1)
            firsts = [self._columns - min(self._lengths[group], room) for group in self._groups]
            hidden = torch.arange(self._columns + own) < torch.tensor(firsts)[:, None, None]
            self._biases[window] = torch.where(hidden, -torch.inf, 0.0).to(self._device)
        return self._biases[window]


def _rearrange(copies: Sequence[int], layers: dict[int, Tensor], used: int) -> list[int]:
    """Makes as many `copies` of each entry on the second axis of each layer's tensor, and returns their former indices.

    Whatever can stays in its place, so that as few as possible are moved, and only their first `used` tokens.
    """
    order = list(range(sum(copies)))
    holes = [place for place in order if place >= len(copies) or not copies[place]]
    movers = [place for place, count in enumerate(copies) for _ in range(count - (place < len(order)))]
    for hole, mover in zip(holes, movers, strict=True):
        order[hole] = mover
    for stored in layers.values() if holes else ():
        stored[:, holes, :, :used] = stored[:, movers, :, :used]
    return order
