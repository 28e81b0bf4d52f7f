"""One part of a checkpoint, in the format of `torch.distributed.checkpoint`: a file from each rank, and an index.

torch plans the files and can read them. They are written here, since its writer keeps every tensor in host memory until
the file is closed, takes no checksum of a file, and hides the cause of a failed write.
"""

import pickle
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import CURRENT_DCP_VERSION, FileSystemReader, _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem
from torch.futures import Future
from torch.utils.serialization import config as serialization

from curricle_trainers import distributed
from curricle_trainers.storage.files import CHECKSUM_BLOCK, is_remote, new_file, write_bytes
from curricle_trainers.storage.layout import PART_INDEX, shard_name

warnings.filterwarnings("ignore", "torch.distributed is .*assuming the intent is to load in a single")

VALUES_AT = "values_at"
"""Our addition to a piece's entry in the index: where in the file its values lie, in row-major order."""


@dataclass
class Written:
    """What one rank wrote of a part."""

    checksums: dict[str, int] = field(default_factory=dict)
    """The CRC-32 of its file, by name."""
    places: dict[MetadataIndex, _StorageInfo] = field(default_factory=dict)


class PartWriter:
    """The pieces of some tensors that this rank is to write. Of a piece that several ranks hold, one writes it."""

    def __init__(self, folder: Path, tensors: Mapping[str, Tensor]) -> None:
        """Every rank must make one. The methods use no collective."""
        self._folder, self._name = folder, shard_name(distributed.rank())
        planner = DefaultSavePlanner()
        planner.set_up_planner({name: tensor.detach() for name, tensor in tensors.items()})
        plans, self._index = planner.create_global_plan(distributed.all_gather(planner.create_local_plan()))
        self.pieces = deque(
            (item.index, cast(Tensor, planner.resolve_data(item))) for item in plans[distributed.rank()].items
        )

    def copy_to_host(self) -> None:
        """Replaces the pieces with copies in host memory, so that the tensors are free to change."""
        self.pieces = deque((index, _host_copy(piece)) for index, piece in self.pieces)

    def write(self, beat: Callable[[], None]) -> Written:
        """Writes this rank's file. After each piece, it lets go of that and calls `beat`."""
        places = {}
        # The zip format's own checksums would double the cost, and torch never reads them.
        with new_file(self._folder / self._name) as file, cast(Any, serialization).patch("save.compute_crc32", False):
            stream = _Stream(file)
            while self.pieces:
                index, piece = self.pieces.popleft()
                places[index] = stream.add(piece, self._name)
                beat()
        return Written({self._name: stream.checksum}, places)

    def write_index(self, by_rank: list[Written]) -> dict[str, int]:
        """Writes the index once every rank has written its file, and returns the checksums of all the part's files."""
        places = {index: place for written in by_rank for index, place in written.places.items()}
        content = pickle.dumps(replace(self._index, storage_data=places, version=CURRENT_DCP_VERSION))
        write_bytes(self._folder / PART_INDEX, content)
        checksums = {name: crc for written in by_rank for name, crc in written.checksums.items()}
        return {PART_INDEX: zlib.crc32(content)} | checksums


def _host_copy(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def _alone(tensor: Tensor) -> Tensor:
    """Returns a CPU tensor whose storage holds just these values, in order. `torch.save` writes all of a storage."""
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.numel()):
        return _host_copy(tensor)
    start = tensor.storage_offset() * tensor.element_size()
    return tensor.new_empty(0).set_(tensor.untyped_storage()[start : start + tensor.nbytes]).view(tensor.shape)


class _Stream:
    """A file for `torch.save` to write to, with the CRC-32 of all that has passed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.checksum = self._size = 0
        self._writes: list[tuple[int, int]] = []
        """The offset and length of each write for the latest tensor."""
        self._error: Exception | None = None

    def add(self, tensor: Tensor, name: str) -> _StorageInfo:
        """Appends a tensor, and returns its entry in the index. `name` is the file's."""
        tensor = _alone(tensor)
        start, self._writes = self._size, []
        torch.save(tensor, cast(IO[bytes], self))
        if self._error:
            raise self._error
        place = _StorageInfo(name, start, self._size - start)
        # A small tensor may be as long as one of the headers around it.
        if len(offsets := [offset for offset, length in self._writes if length == tensor.nbytes]) == 1:
            setattr(place, VALUES_AT, offsets[0])
        return place

    def write(self, content: bytes) -> int:
        view = memoryview(content)
        try:
            for start in range(0, 0 if self._error else len(view), CHECKSUM_BLOCK):
                block = view[start : start + CHECKSUM_BLOCK]
                self.checksum = zlib.crc32(block, self.checksum)
                self._file.write(block)
        except Exception as error:  # torch would turn it into a RuntimeError that does not say why
            self._error = error
        self._writes.append((self._size, len(view)))
        self._size += len(view)
        return len(view)

    def flush(self) -> None:
        """Does nothing: the file is flushed when it is closed."""


class _DirectReader(FileSystemReader):
    """Reads a piece straight into a CPU tensor that takes all of it. The others go through `torch.load` and a copy."""

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        super().set_up_storage_reader(metadata, is_coordinator, *args, **kwargs)
        self._stored = cast(dict[str, TensorStorageMetadata], metadata.state_dict_metadata)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        rest = [item for item in plan.items if not self._read_directly(item, planner.resolve_tensor(item))]
        return super().read_data(replace(plan, items=rest), planner)

    def _read_directly(self, item: ReadItem, target: Tensor) -> bool:
        place, stored = self.storage_data[item.storage_index], self._stored[item.storage_index.fqn]
        whole = stored.chunks[item.storage_index.index or 0].sizes == target.shape
        alike = target.is_cpu and target.is_contiguous() and target.dtype == stored.properties.dtype
        if not (whole and alike and hasattr(place, VALUES_AT)):
            return False
        with (Path(self.path) / place.relative_path).open("rb") as file:
            file.seek(getattr(place, VALUES_AT))
            if file.readinto(target.view(-1).view(torch.uint8).numpy().data) != target.nbytes:
                raise EOFError(f"{file.name} is cut short")
        torch.autograd.graph.increment_version(target)
        return True


def read_part(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    """Fills `tensors` in place, however many ranks wrote them. Every rank must call it."""
    remote = is_remote(folder)
    reader = FsspecReader(str(folder), **cast(Any, folder).storage_options) if remote else _DirectReader(folder)
    try:
        state_dict_loader.load({name: tensor.detach() for name, tensor in tensors.items()}, storage_reader=reader)
    except CheckpointException as error:  # a BaseException, which would pass every handler
        raise next(iter(error.failures.values()))[0] from error
