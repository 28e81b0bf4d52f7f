"""Fake tensors that cost microseconds: a dispatch mode that counts each operator, and skips those on large tensors.

A large tensor is an ordinary one on the CPU whose memory is never touched, so it takes only address space. A skipped
operator's results get their shapes from the meta device. Small tensors, such as token ids and each token's loss, are
computed, so code that reads them runs as it is. torch's FakeTensorMode allows no such reading, and is slower.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

LARGE = 2**19
"""The bytes from which a tensor is fake."""
READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "_unique2", "unique_consecutive"}
"""The operators for whose result the host must wait."""
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
LOOKUPS = {"embedding", "gather", "index", "index_select"}
"""The operators that read only as much as they return."""


@dataclass
class Counts:
    """What some work asks of a GPU."""

    kernels: int = 0
    """The operators that are not views. Most are one kernel, and a compiler would fuse many."""
    syncs: int = 0
    """How often the host waits for a value."""
    matmul_flops: int = 0
    attention_flops: int = 0
    moved_bytes: int = 0
    """The bytes that kernels other than matmuls and attention read and write."""
    collective_bytes: int = 0
    """The size of the whole, unsharded tensor of each collective."""


class _Layout(NamedTuple):
    """All that an operator's results depend on in a fake tensor."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    def on(self, device: str) -> Tensor:
        tensor = torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)
        return tensor.zero_() if device == "cpu" and not _is_large(tensor) else tensor


class FakeDevice(TorchDispatchMode):
    """While it is entered, operators on large tensors are skipped, and every operator and allocation is counted.

    Attributes:
        section: The name under which work is counted from now on.
        counts: The work of each section.
        moment: The name under which the peak is recorded from now on.
        peaks: The most bytes that were allocated at each moment.
        pairs: The pairs of tokens that attention scores, for a kernel whose arguments do not tell.
        on_sync: What is called whenever the host waits for a value.
    """

    def __init__(self) -> None:
        super().__init__()
        self.section = ""
        self.counts: dict[str, Counts] = defaultdict(Counts)
        self.moment: Any = None
        self.peaks: dict[Any, int] = defaultdict(int)
        self.pairs = 0
        self.on_sync: Callable[[], None] = lambda: None
        self._allocated = 0
        self._storages: dict[int, tuple[int | None, Any]] = {}
        """Each storage's bytes, or None on the host, and the weak reference that reports its end."""
        self._on_host = False

    @contextmanager
    def host(self) -> Iterator[None]:
        """Takes what is allocated meanwhile to be in host memory, which is not counted."""
        self._on_host = True
        yield
        self._on_host = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enters the mode, and also watches the calls that reach no operator on a CPU."""
        resize = torch.UntypedStorage.resize_

        def resized(storage: Any, size: int) -> None:  # FSDP frees and refills its gathered weights this way
            resize(storage, size)
            self._record(storage)

        def watched(name: str) -> Any:
            method = getattr(Tensor, name)

            def read(*args: Any, **options: Any) -> Any:
                self._sync()
                return method(*args, **options)

            return patch.object(Tensor, name, read)

        with patch.object(torch.UntypedStorage, "resize_", resized), watched("tolist"), watched("cpu"), self:
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
            return NotImplemented  # it comes back as operators on this rank's shard
        name, free, writes = _traits(op)
        # DTensor works out shapes under torch's own fake mode.
        if free or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return op(*args, **kwargs)
        inputs = _tensors((*args, *kwargs.values()))
        if any(tensor.is_meta for tensor in inputs) or str(kwargs.get("device")) == "meta":
            result = op(*args, **kwargs)
            if isinstance(result, Tensor) and not result.is_meta:  # as `to_empty` makes
                self._record(result.untyped_storage())
            return result
        if op.namespace == "c10d":
            self.counts[self.section].collective_bytes += max(map(_bytes, inputs), default=0)
            return op(*_mapped(args, Tensor, lambda tensor: tensor.new_empty(0)), **kwargs)
        if name in READS:
            self._sync()
        result = _run(op, writes, args, kwargs, inputs)
        outputs = _tensors((result,))
        for tensor in outputs:
            self._record(tensor.untyped_storage())
        if name not in NO_KERNEL:
            self._count(name, inputs, outputs)
        return result

    def _count(self, name: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        counts = self.counts[self.section]
        counts.kernels += 1
        if name.rstrip("_") in ("mm", "addmm", "bmm", "baddbmm"):
            left, right = inputs[name.startswith(("add", "badd")) :][:2]
            counts.matmul_flops += 2 * left.numel() * right.shape[-1]
        elif "attention" in name or "attn" in name:
            counts.attention_flops += _attention_flops(name, inputs, self.pairs)
            if name == "_varlen_attn_backward":
                self._note_peak(_flash_workspace(*inputs[1:3]))
        elif name in LOOKUPS:
            counts.moved_bytes += 2 * sum(map(_bytes, outputs))
        else:
            counts.moved_bytes += sum(map(_bytes, inputs[name == "copy_" :] + outputs))

    def _sync(self) -> None:
        self.counts[self.section].syncs += 1
        self.on_sync()

    def _record(self, storage: Any) -> None:
        key, size = storage._cdata, storage.nbytes()
        before, watcher = self._storages.get(key) or (0, weakref.ref(storage, lambda _: self._release(key)))
        if before is None or (self._on_host and key not in self._storages):
            self._storages[key] = None, watcher
            return
        self._storages[key] = size, watcher
        self._allocated += size - before
        self._note_peak()

    def _note_peak(self, workspace: int = 0) -> None:
        self.peaks[self.moment] = max(self.peaks[self.moment], self._allocated + workspace)

    def _release(self, key: int) -> None:
        self._allocated -= self._storages.pop(key)[0] or 0


@cache
def _traits(op: Any) -> tuple[str, bool, bool]:
    """Returns an operator's name, whether it touches no values, and whether it writes to an argument."""
    name = op.__name__.partition(".")[0]
    relabels = op.is_view or torch.Tag.inplace_view in op.tags or name in ("_unsafe_view", "unsafe_split", "set_")
    return name, relabels or op.namespace in ("profiler", "prim") or name == "wait_tensor", op._schema.is_mutable


def _run(op: Any, writes: bool, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
    """Returns an operator's result: the true one if all its tensors are small, and otherwise a fake."""
    small = not any(map(_is_large, inputs))
    if writes and not small:
        returned = [each.alias_info for each in op._schema.returns]
        if all(returned):
            given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
            written = [
                given[each.name] for each in op._schema.arguments if each.alias_info and each.alias_info.is_write
            ]
            return tuple(written[: len(returned)]) if len(returned) > 1 else written[0] if returned else None
    try:
        layouts, large = _layouts(op, _described(args), _described(tuple(kwargs.items())))
    except (RuntimeError, TypeError):  # the result's shape depends on values
        if not small:
            raise
        return op(*args, **kwargs)
    if small and not large and _traits(op)[0] not in NO_KERNEL:
        with suppress(NotImplementedError):  # a kernel that only GPUs have
            return op(*args, **kwargs)
    return _mapped(layouts, _Layout, lambda layout: layout.on("cpu"))


@cache
def _layouts(op: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
    """Returns the layouts of an operator's results, and whether any is large."""
    options = dict(_restored(kwargs))
    if any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
        options["device"] = "meta"
    result = op(*_restored(args), **options)
    return _mapped(result, Tensor, _layout), any(map(_is_large, _tensors((result,))))


def _layout(tensor: Tensor) -> _Layout:
    return _Layout(tensor.shape, tensor.stride(), tensor.dtype)


def _described(value: Any) -> Any:
    """Returns arguments as a key. It holds their types, since 1 and 1.0 are equal and give different results."""
    if isinstance(value, Tensor):
        return _layout(value)
    return (tuple, tuple(map(_described, value))) if isinstance(value, list | tuple) else (type(value), value)


def _restored(key: Any) -> Any:
    if isinstance(key, _Layout):
        return key.on("meta")
    return [_restored(each) for each in key[1]] if key[0] is tuple else key[1]


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    return type(value)(_mapped(each, kind, change) for each in value) if isinstance(value, list | tuple) else value


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _is_large(tensor: Tensor) -> bool:
    return tensor.untyped_storage().nbytes() >= LARGE


def _bytes(tensor: Tensor) -> int:
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


def _flash_workspace(q: Tensor, k: Tensor) -> int:
    """Returns what FlashAttention's backward pass allocates for itself: dq in float32, and dk and dv for all heads."""
    return 4 * q[0].numel() * (len(q) + len(k))


def _attention_flops(name: str, inputs: list[Tensor], pairs: int) -> int:
    """Returns the FLOPs of causal attention in which the queries are the last of the keys."""
    backward = "backward" in name
    q, k = inputs[backward : backward + 2]
    bounds = [tensor.diff().long() for tensor in inputs if tensor.dtype == torch.int32 and tensor.dim() == 1]
    queries, keys = bounds[:2] or (torch.tensor(q.shape[-2]), torch.tensor(k.shape[-2]))
    pairs = pairs or int((queries * keys - queries * (queries - 1) // 2).sum())
    return (10 if backward else 4) * q.shape[1] * q.shape[-1] * pairs
