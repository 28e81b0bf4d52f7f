"""Tensors whose values stay on disk until some of their rows are asked for.

transformers renames, casts, stacks and ties them as it would any checkpoint's tensors. Each operation is only noted,
and is done later on the rows that a rank needs.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU = torch.device("cpu")

PIECE_VALUES = 2**21
"""How many values are read at a time, where rows can be read apart."""
ELEMENTWISE = (aten.alias.default, aten.detach.default, aten.clone.default, aten._to_copy.default)

Reader = Callable[[slice], Tensor]
"""Returns some of a tensor's rows."""


class Stored(NamedTuple):
    """Where a tensor lies in a checkpoint that the ranks read together."""

    load: Callable[[Mapping[str, Tensor]], object]
    """Fills sharded tensors in place, given them by key."""
    key: str


class Deferred(Tensor):
    """A tensor on the CPU that has a shape and a type, but holds no values. It cannot be written to."""

    source: Reader | Stored
    piecewise: bool
    """Whether reading a few rows costs less than reading all."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, like: Tensor, source: Reader | Stored, piecewise: bool) -> Self:
        tensor = Tensor._make_wrapper_subclass(cls, like.shape, like.stride(), dtype=like.dtype, device=CPU)
        tensor.source, tensor.piecewise = source, piecewise
        return tensor

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"Deferred({list(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if op._schema.is_mutable and any(isinstance(x, Deferred) for x in tree_leaves((first, kwargs.get("out")))):
            raise NotImplementedError(f"{op} would write to a weight that has not been read")
        if op is aten.detach.default:
            return Deferred(first, first.source, first.piecewise)
        if op is aten.equal.default and first.shape == args[1].shape:
            pieces = _pieces(first, range(len(first)))
            return all(torch.equal(read_rows(first, rows), read_rows(args[1], rows)) for rows in pieces)
        if op is aten.embedding.default and not isinstance(args[1], Deferred):
            tokens, places = args[1].unique(return_inverse=True)
            return torch.cat([read_rows(first, slice(token, token + 1)) for token in tokens.tolist()])[places]

        def compute() -> Any:
            real_args, real_kwargs = tree_map_only(Deferred, read_whole, (args, kwargs))
            return op(*real_args, **real_kwargs)

        like = _shapes_of(op, args, kwargs)
        if like is None:
            return compute()
        if isinstance(like, Tensor):
            by_rows = _row_reader(op, args, kwargs, like)
            return Deferred(like, by_rows or (lambda rows: compute()[rows]), bool(by_rows))
        return [Deferred(part, lambda rows, i=i: compute()[i][rows], False) for i, part in enumerate(like)]  # type: ignore[misc]


def read_rows(tensor: Tensor, rows: slice) -> Tensor:
    """Returns the values of some rows of a tensor, deferred or not."""
    if not isinstance(tensor, Deferred):
        return tensor.detach()[rows]
    if isinstance(tensor.source, Stored):
        raise RuntimeError(f"{tensor.source.key} is in a checkpoint, which is read only as its network is sharded")
    return tensor.source(rows)


def read_into(out: Tensor, tensor: Deferred, rows: range) -> Tensor:
    """Fills `out` with some rows of a tensor, holding as few of them twice as it can, and returns it."""
    for piece in _pieces(tensor, rows):
        out[piece.start - rows.start : piece.stop - rows.start].copy_(read_rows(tensor, piece))
    return out


def read_whole(tensor: Tensor) -> Tensor:
    """Returns all the values of a tensor, deferred or not."""
    if not isinstance(tensor, Deferred):
        return tensor
    if not tensor.piecewise:
        return read_rows(tensor, slice(None))
    return read_into(torch.empty(tensor.shape, dtype=tensor.dtype), tensor, range(len(tensor)))


def replace_parameters(module: nn.Module, replacement: Callable[[str, Tensor], Tensor]) -> None:
    """Replaces each parameter with what a function returns for its name and itself. Tied ones stay tied."""
    named = list(module.named_parameters(remove_duplicate=False))
    new: dict[int, Tensor] = {}
    for name, old in named:
        if id(old) not in new:
            values = replacement(name, old)
            new[id(old)] = old if values is old else nn.Parameter(values, old.requires_grad)
        owner, _, own = name.rpartition(".")
        setattr(module.get_submodule(owner), own, new[id(old)])


def _pieces(tensor: Tensor, rows: range) -> Iterator[slice]:
    piecewise = not isinstance(tensor, Deferred) or tensor.piecewise
    size = max(1, PIECE_VALUES // max(1, tensor.shape[1:].numel()) if piecewise else len(rows))
    return (slice(start, min(start + size, rows.stop)) for start in rows[::size])


def _shapes_of(op: Any, args: Any, kwargs: Any) -> Any:
    """Returns an operation's results on the meta device, or None if it cannot be put off."""
    if not all(isinstance(x, Deferred) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)):
        return None
    if torch.device(kwargs.get("device") or "cpu").type != "cpu" or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    meta_args, meta_kwargs = tree_map_only(
        Deferred, lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"), (args, kwargs)
    )
    try:
        like = op(*meta_args, **meta_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    except RuntimeError:  # its result's shape depends on the values
        return None
    return like if all(isinstance(part, Tensor) and part.ndim for part in tree_leaves(like)) else None


def _row_reader(op: Any, args: Any, kwargs: Any, like: Tensor) -> Reader | None:
    """Returns a Reader of an operation's result that reads only the rows it needs, if there is one."""
    first, *rest = args
    if not like.is_contiguous():
        return None
    if op in ELEMENTWISE and first.piecewise:
        return lambda rows: op(read_rows(first, rows), *rest, **kwargs)
    dim = (rest[0] if rest else 0) % like.ndim if op in (aten.stack.default, aten.cat.default) else None
    if op is aten.stack.default and dim == 0:  # a mixture's experts
        return lambda rows: torch.stack([read_whole(part) for part in first[rows]])
    if dim and all(part.piecewise for part in first):
        return lambda rows: op([read_rows(part, rows) for part in first], dim)
    return None
