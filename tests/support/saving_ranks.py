"""One of four ranks that save and check checkpoints together, on a 2 x 2 mesh: saving_ranks OUT RANK."""

import errno
import os
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from curricle_trainers import distributed
from curricle_trainers.storage import checkpoints, store, tensor_files
from curricle_trainers.storage.layout import WEIGHTS, shard_name

RANKS = 4


def whole():
    """The ranks' shards are uneven, and of `row` some are empty."""
    return {"uneven": torch.arange(35.0).view(5, 7), "row": torch.arange(3.0).view(1, 3), "even": torch.arange(8.0)}


def main(out, rank):
    mesh, folder = init_device_mesh("cpu", (2, 2)), store.Store(out)
    tensors = {name: distribute_tensor(tensor, mesh, [Replicate(), Shard(0)]) for name, tensor in whole().items()}
    release, new_file = threading.Event(), tensor_files.new_file

    def late(path):
        assert rank != 3 or release.wait(60)
        return new_file(path)

    # Training's collectives go on while the other ranks' threads wait for the last.
    room = patch.object(checkpoints, "available_bytes", lambda: 2**40)
    with room, patch.object(tensor_files, "new_file", late), checkpoints.Writer(folder) as writer:
        writer.start("a-1", {WEIGHTS: tensors}, {}, "trains")
        for tensor in tensors.values():
            tensor.zero_()
        assert writer.is_busy() and distributed.all_gather(folder.checkpoint("a-1")) == [None] * RANKS
        release.set()
    with patch.object(store, "checksum", wraps=store.checksum) as read:
        assert checkpoints.is_sound(folder, "a-1", WEIGHTS)
    assert sorted(distributed.all_gather(read.call_count)) == [1, 1, 1, 2]
    checkpoints.load(folder, "a-1", WEIGHTS, tensors)
    torch.testing.assert_close({name: tensor.full_tensor() for name, tensor in tensors.items()}, whole())

    # Only the first rank has no room for a copy.
    with patch.object(checkpoints, "available_bytes", lambda: rank * 2**40), checkpoints.Writer(folder) as writer:
        writer.start("a-2", {WEIGHTS: tensors}, {}, "trains")
        writer.is_busy()
    if rank == 0:
        (folder.part_path("a-2", WEIGHTS) / shard_name(1)).write_bytes(b"damaged")
    dist.barrier()
    assert not checkpoints.is_sound(folder, "a-2", WEIGHTS)

    full = patch.object(tensor_files, "new_file", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with full if rank == 2 else nullcontext(), pytest.raises(OSError, match="No space"):
        checkpoints.save(folder, "a-3", {WEIGHTS: tensors}, {})
    assert folder.checkpoint("a-3") is None

    odd = patch.object(tensor_files, "new_file", side_effect=RuntimeError("refused", threading.Lock()))
    with odd if rank == 1 else nullcontext(), pytest.raises(RuntimeError, match="refused"):
        checkpoints.save(folder, "a-3", {WEIGHTS: tensors}, {})


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/meeting", world_size=RANKS, rank=int(sys.argv[2]))
    main(Path(sys.argv[1]), int(sys.argv[2]))
    dist.barrier()
    dist.destroy_process_group()
