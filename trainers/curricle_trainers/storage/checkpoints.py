"""Saves and loads sharded tensors. A checkpoint loads on any number of ranks."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint._fsspec_filesystem import FileSystem, FsspecReader, FsspecWriter
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter

from curricle_trainers import distributed
from curricle_trainers.storage.files import Record, files_in, is_remote, relative
from curricle_trainers.storage.layout import MARKER, WEIGHTS, new_attempt
from curricle_trainers.storage.store import Store, checksum

warnings.filterwarnings("ignore", "torch.distributed is .*assuming the intent is to (load|save) in a single")


class _Bucket(FileSystem):
    """S3 as torch's checkpoints use it."""

    def mkdir(self, path: object) -> None:
        """Does nothing: S3 has no folders, and s3fs would try to create a bucket that its keys may not list."""


def _writer(folder: Path) -> FileSystemWriter:
    if not is_remote(folder):
        return FileSystemWriter(folder)
    options = cast(Any, folder).storage_options
    writer = FsspecWriter(str(folder), **options)
    writer.fs = cast(Any, _Bucket())
    writer.fs.init_path(str(folder), **options)
    return writer


def _reader(folder: Path) -> FileSystemReader:
    if not is_remote(folder):
        return FileSystemReader(folder)
    return FsspecReader(str(folder), **cast(Any, folder).storage_options)


def save(store: Store, state: str, parts: Mapping[str, Mapping[str, Tensor]], scalars: Record) -> None:
    """Writes a state's checkpoint, unless it has one. Every rank must call it.

    `parts` holds the tensors of each part by name, and `scalars` is stored in the marker, which is written last.
    """
    if distributed.any_rank(store.part_path(state, WEIGHTS) is not None):
        return
    # Two jobs may replay the same step, so each attempt has its own folder and the marker names one.
    attempt = distributed.all_gather(new_attempt())[0]
    folder = store.checkpoint_path(state) / attempt
    for name, tensors in parts.items():
        _call(state_dict_saver.save, dict(tensors), storage_writer=_writer(folder / name))
    paths = files_in(folder) if distributed.rank() == 0 else []
    mine = distributed.all_gather(paths)[0][distributed.rank() :: distributed.world_size()]
    by_rank = distributed.all_gather({relative(path, folder): checksum(path) for path in mine})
    if distributed.rank() == 0:
        files = {name: crc for checksums in by_rank for name, crc in checksums.items()}
        store.finish_checkpoint(state, {"attempt": attempt, "files": files, "scalars": scalars})
    distributed.all_gather(None)


def load(store: Store, state: str, part: str, tensors: Mapping[str, Tensor]) -> Record:
    """Fills `tensors` in place from a part of a state's checkpoint, and returns the checkpoint's scalars."""
    marker = store.checkpoint(state)
    if marker is None:
        raise FileNotFoundError(store.checkpoint_path(state) / MARKER)
    folder = store.checkpoint_path(state) / marker["attempt"] / part
    _call(
        state_dict_loader.load,
        {name: tensor.detach() for name, tensor in tensors.items()},
        storage_reader=_reader(folder),
    )
    return marker["scalars"]


def _call(function: Callable[..., Any], tensors: dict[str, Tensor], **options: Any) -> None:
    try:
        function(tensors, **options)
    except CheckpointException as error:  # a BaseException, which would pass every handler
        raise next(iter(error.failures.values()))[0] from error
