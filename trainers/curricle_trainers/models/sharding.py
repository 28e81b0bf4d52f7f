"""How FSDP lays a network out over the ranks: which weights are gathered together, and which ranks share a copy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from curricle_trainers import distributed
from curricle_trainers.models.architecture import CausalLM, blocks_of
from curricle_trainers.models.deferred import Deferred, Stored, read_into, replace_parameters
from curricle_trainers.models.packed_path import PackedPath
from curricle_trainers.runtime import Runtime

GATHER_BYTES = 2**27
"""The most bytes of whole tensors that `gathered` fetches in one collective, unless a single tensor is larger."""
PATIENCE = timedelta(days=7)
"""How long a collective waits. A job that hangs is ended by its heartbeat long before."""


def shard(network: nn.Module, model: CausalLM, runtime: Runtime) -> None:
    """Shards a network that holds `model`, in place, and reads any deferred weights. Every rank must call this.

    Each block is gathered only while it runs, and so are embeddings that nothing else uses. The rest, with the head, is
    gathered throughout a forward or backward pass.
    """
    mesh = _mesh(runtime.device, runtime.shard_ranks, dist.group.WORLD)
    policy = MixedPrecisionPolicy(getattr(torch, runtime.precision), torch.float32, cast_forward_inputs=False)
    embeddings = _separate_embeddings(model)
    unread = {name: parameter for name, parameter in network.named_parameters() if isinstance(parameter, Deferred)}
    replace_parameters(network, lambda n, p: torch.empty(p.shape, dtype=p.dtype, device="meta") if n in unread else p)
    for module in (*embeddings, *blocks_of(model), network):
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=True)
    for module in embeddings:
        if isinstance(module, nn.Embedding):  # unlike an adapter's, its gradient does not depend on its weights
            cast(FSDPModule, module).set_unshard_in_backward(False)
    # An expert that one rank's tokens never reach has no gradient there, and all ranks must reduce alike.
    cast(FSDPModule, network).set_reduce_scatter_unused_params(True)
    _read_shards(network, unread, runtime.device)


def reduce_across_copies(network: nn.Module, reduce: bool) -> None:
    """Sets whether the next backward pass sums gradients across a network's copies, as the last of an update must."""
    if isinstance(network, FSDPModule):
        network.set_requires_all_reduce(reduce)


def gathered(tensors: Iterable[tuple[Tensor, torch.dtype]]) -> Iterator[Tensor]:
    """Yields the whole of each tensor, in the type given with it. Every rank must exhaust this.

    Shards are cast before they are sent, and small neighbours share a collective.
    """
    bucket: list[DTensor] = []
    size, bucket_dtype = 0, torch.float32
    for tensor, dtype in tensors:
        nbytes = tensor.numel() * dtype.itemsize
        if bucket and (not isinstance(tensor, DTensor) or dtype != bucket_dtype or size + nbytes > GATHER_BYTES):
            yield from _gather(bucket, bucket_dtype)
            bucket, size = [], 0
        if isinstance(tensor, DTensor):
            bucket.append(tensor)
            size, bucket_dtype = size + nbytes, dtype
        else:
            yield tensor.detach().to(dtype)
    if bucket:
        yield from _gather(bucket, bucket_dtype)


def _read_shards(network: nn.Module, unread: Mapping[str, Deferred], device: str) -> None:
    """Fills the shards that FSDP has laid out on the meta device."""
    # `to_empty` would also discard the buffers, the adapter and the critic's head.
    network._apply(lambda tensor: torch.empty_like(tensor, device=device) if tensor.is_meta else tensor)
    stored: dict[Callable[[Mapping[str, Tensor]], object], dict[str, Tensor]] = defaultdict(dict)
    # What reading a large tensor takes in passing then comes while most of the shards' memory is still untouched.
    for name, weight in sorted(unread.items(), key=lambda item: -item[1].numel()):
        parameter = network.get_parameter(name)
        if isinstance(weight.source, Stored):
            stored[weight.source.load][weight.source.key] = parameter
        else:
            read_into(distributed.local(parameter), weight, _own_rows(cast(DTensor, parameter)))
    for load, parameters in stored.items():
        load(parameters)


def _own_rows(tensor: DTensor) -> range:
    """Returns the rows of a tensor that this rank holds."""
    rows = _rows_a_rank(tensor)
    return range(len(tensor))[rows * tensor.device_mesh.get_local_rank("shard") :][:rows]


def _rows_a_rank(tensor: DTensor) -> int:
    """Returns the rows in each rank's shard. The last ranks may have fewer, or none."""
    return -(-len(tensor) // tensor.device_mesh.size(-1))


def _gather(tensors: Sequence[DTensor], dtype: torch.dtype) -> Iterator[Tensor]:
    mesh = tensors[0].device_mesh
    sizes = [_rows_a_rank(tensor) * tensor.shape[1:].numel() for tensor in tensors]
    mine = torch.empty(sum(sizes), dtype=dtype, device=tensors[0].device)
    for tensor, place in zip(tensors, mine.split(sizes), strict=True):
        local = distributed.local(tensor)
        place[: local.numel()].copy_(local.flatten())
    everyones = mine.new_empty(mesh.size(-1) * len(mine))
    dist.all_gather_single(everyones, mine, mesh.get_group("shard"))
    del mine, place
    for tensor, shards in zip(tensors, everyones.view(mesh.size(-1), -1).split(sizes, dim=1), strict=True):
        yield shards.flatten()[: tensor.numel()].view(tensor.shape)


def _separate_embeddings(model: CausalLM) -> list[nn.Module]:
    """Returns the embeddings, if they are not tied and every rank calls them once in each forward pass."""
    embeddings = model.get_input_embeddings()
    owners = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    tied = any(owners[id(weight)] > 1 for weight in embeddings.parameters())
    return [embeddings] if isinstance(model.forward_path, PackedPath) and not tied else []


@lru_cache(maxsize=1)
def _mesh(device: str, shard_ranks: int, world: object) -> DeviceMesh:
    """Returns the mesh that all of a job's networks share. `world` is its process group, which outlives the mesh."""
    ranks = distributed.world_size()
    if not 0 < shard_ranks < ranks:
        return init_device_mesh(device, (ranks,), mesh_dim_names=("shard",))
    if ranks % shard_ranks:
        raise ValueError(f"{ranks} ranks cannot hold whole copies of a network on {shard_ranks} ranks each")
    grid = torch.tensor(range(ranks)).view(-1, shard_ranks)
    copies = [list(range(start, start + shard_ranks)) for start in range(0, ranks, shard_ranks)]
    peers = [list(range(start, ranks, shard_ranks)) for start in range(shard_ranks)]
    # The groups that a mesh makes for itself give up after ten minutes.
    groups = [dist.new_subgroups_by_enumeration(members, PATIENCE)[0] for members in (peers, copies)]
    return DeviceMesh.from_group(groups, device, grid, mesh_dim_names=("replicate", "shard"))
