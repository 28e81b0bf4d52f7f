"""Saves sharded tensors beside training, and checks and loads them. A checkpoint loads on any number of ranks."""

import copy
import logging
import pickle
import socket
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Literal, Self, TypeVar
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch import Tensor

from curricle_trainers import distributed
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.host_memory import available_bytes, below_peak_bytes
from curricle_trainers.storage.layout import MARKER, WEIGHTS, new_attempt
from curricle_trainers.storage.store import Store
from curricle_trainers.storage.tensor_files import PartWriter, Written, read_part

log = logging.getLogger(__name__)

T = TypeVar("T")
Parts = Mapping[str, Mapping[str, Tensor]]
"""The tensors of each part of a checkpoint, by name."""
Meanwhile = Literal["trains", "evaluates", "waits"]
"""What a job does while its checkpoint is written. Only training changes the tensors."""

STAGING_FRACTION = 0.5
"""The most of a machine's available memory that a job's copy may take. Other jobs may need the rest."""

_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""The process group of the threads that write, by that of training. Apart, their collectives cannot cross."""


class Writer:
    """Writes a job's checkpoints in a thread, one at a time. Every rank must make the same calls.

    Leaving its `with` block waits for the write under way.
    """

    def __init__(
        self, store: Store, on_saved: Callable[[], None] = lambda: None, beat: Callable[[], None] = lambda: None
    ) -> None:
        """`on_saved` is called as soon as a checkpoint is whole, and `beat` after each tensor, from any thread."""
        self._store, self._on_saved, self._beat = store, on_saved, beat
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._pending: Future[None] | None = None
        self.seconds = 0.0
        """How long the last checkpoint took, from `start` to its marker."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A job that has failed still gains from its checkpoint, and its own error is the one to report.
        self._thread.shutdown()
        if error is None:
            self.wait()

    def start(self, state: str, parts: Parts, scalars: Record, meanwhile: Meanwhile) -> None:
        """Begins a state's checkpoint, unless it has one. `scalars` is stored in the marker, which is written last.

        The thread is given a copy of the tensors if they will change, or are on a GPU that the job goes on using. If
        host memory has no room for one, this returns only once they are written.
        """
        self.wait()
        began = time.monotonic()
        if distributed.any_rank(self._store.part_path(state, WEIGHTS) is not None):
            self._on_saved()
            return
        # Two jobs may replay the same step, so each attempt has its own folder and the marker names one.
        attempt = distributed.all_gather(new_attempt())[0]
        folder = self._store.checkpoint_path(state) / attempt
        writers = {name: PartWriter(folder / name, tensors) for name, tensors in parts.items()}
        on_gpu = any(not tensor.is_cpu for tensors in parts.values() for tensor in tensors.values())
        needs_copy = meanwhile == "trains" or (meanwhile == "evaluates" and on_gpu)
        beside = _stage(list(writers.values())) if distributed.any_rank(needs_copy) else True
        marker = {"attempt": attempt, "scalars": copy.deepcopy(scalars)}
        self._pending = self._thread.submit(self._write, state, writers, marker, _writers_group(), began)
        if not beside:
            log.info("Host memory has no room for a copy of the checkpoint, so the job waits until it is written")
            self._pending.exception()

    def is_busy(self) -> bool:
        """Returns whether a checkpoint is being written. Raises the error of one that has failed."""
        if self._pending and not distributed.any_rank(not self._pending.done()):
            self.wait()
        return self._pending is not None

    def wait(self) -> None:
        """Returns once the checkpoint under way is whole, or raises its error."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _write(self, state: str, writers: dict[str, PartWriter], marker: Record, group: Any, began: float) -> None:
        def finish(by_rank: list[dict[str, Written]]) -> None:
            files = {
                f"{part}/{name}": checksum
                for part, writer in writers.items()
                for name, checksum in writer.write_index([written[part] for written in by_rank]).items()
            }
            self._store.finish_checkpoint(state, marker | {"files": files})

        by_rank = _together(lambda: {part: writer.write(self._beat) for part, writer in writers.items()}, group)
        _together(lambda: finish(by_rank) if distributed.rank() == 0 else None, group)
        self.seconds = time.monotonic() - began
        self._on_saved()


def _stage(writers: list[PartWriter]) -> bool:
    """Copies this rank's pieces to host memory, if its machine has room for those of all its ranks."""
    host, size = socket.gethostname(), sum(piece.nbytes for writer in writers for _, piece in writer.pieces)
    available = available_bytes()  # before any rank has begun to copy
    here = [own for where, *own in distributed.all_gather((host, size, below_peak_bytes())) if where == host]
    # Between steps a rank has given back the memory of its activations, and the next step takes it again.
    needed, next_step = map(sum, zip(*here, strict=True))
    if needed > STAGING_FRACTION * (available - next_step):
        return False
    try:
        for writer in writers:
            writer.copy_to_host()
    except (MemoryError, RuntimeError):  # torch's allocator raises the latter; any other fault recurs in the write
        return False
    return True


def _writers_group() -> Any:
    if distributed.world_size() == 1:
        return None
    if dist.group.WORLD not in _groups:
        forever = timedelta(days=7)  # as in training, a hang is for whoever watches the job to detect
        _groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=forever)
    return _groups[dist.group.WORLD]


def _together(work: Callable[[], T], group: Any) -> list[T]:
    """Returns the result of `work` on each rank. If it fails on any, all raise that error."""
    if group is None:
        return [work()]
    outcome: T | Exception
    try:
        outcome = work()
    except Exception as error:
        outcome = error
    outcomes: list[Any] = [None] * distributed.world_size()
    dist.all_gather_object(outcomes, _sendable(outcome) if isinstance(outcome, Exception) else outcome, group)
    for found in (outcome, *outcomes):  # its own error first, which has a traceback
        if isinstance(found, Exception):
            raise found
    return outcomes


def _sendable(error: Exception) -> Exception:
    """Returns an error that survives pickling. A rank that failed to send its own would leave the others waiting."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def save(store: Store, state: str, parts: Parts, scalars: Record) -> None:
    """Writes a state's checkpoint, unless it has one, and returns once it is whole. Every rank must call it."""
    with Writer(store) as writer:
        writer.start(state, parts, scalars, "waits")


def is_sound(store: Store, state: str, part: str) -> bool:
    """Returns whether a checkpoint has a part, unchanged. Every rank must call it, and checks a share of the files."""
    share = slice(distributed.rank(), None, distributed.world_size())
    return not distributed.any_rank(not store.verify(state, part, share))


def load(store: Store, state: str, part: str, tensors: Mapping[str, Tensor]) -> Record:
    """Fills `tensors` in place from a part of a state's checkpoint, and returns the checkpoint's scalars."""
    marker = store.checkpoint(state)
    if marker is None:
        raise FileNotFoundError(store.checkpoint_path(state) / MARKER)
    read_part(store.checkpoint_path(state) / marker["attempt"] / part, tensors)
    return marker["scalars"]
