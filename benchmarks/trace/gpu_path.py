"""Makes the trainer take a GPU job's code path on the CPU, as one rank of several."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.nn.functional import scaled_dot_product_attention
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks.trace.fake import FakeDevice
from curricle_trainers import distributed, fast_paths
from curricle_trainers.models import flex, fused_logprobs, kernels, packing
from curricle_trainers.runtime import HEAD_TOKENS
from curricle_trainers.training import learner, offload, optimizer


@contextmanager
def gpu_kernels(device: FakeDevice) -> Iterator[None]:
    """Has networks choose the kernels of a GPU, and takes each one's check as passed.

    Blocks and log-probs run eagerly, as where compiling fails, so their memory and kernels are upper bounds.
    """
    enable = kernels.enable
    host_zeros = device.host()(offload.host_zeros)

    def like_flex(q: Tensor, k: Tensor, v: Tensor, mask: flex.Mask, *_: Any) -> Tensor:
        """Stands in for the compiled flex_attention with a kernel that keeps the same tensors."""
        position, horizon = mask.tree.position.numpy(), mask.tree.horizon.numpy()
        device.pairs = int((position - horizon.clip(0) + 1).sum())
        return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    with (
        patch.object(flex, "compiled", lambda: like_flex),
        patch.object(fused_logprobs, "compiled", lambda: fused_logprobs.scores),
        patch.object(offload, "host_zeros", host_zeros),
        patch.object(optimizer, "host_zeros", host_zeros),
        patch.object(kernels, "enable", lambda model, runtime: enable(model, replace(runtime, device="cuda"))),
        patch.object(fast_paths, "passes", lambda name, runtime, *_: name not in (*runtime.turned_off, "compile")),
        patch.dict(HEAD_TOKENS, cpu=HEAD_TOKENS["cuda"]),
    ):
        yield


@contextmanager
def first_rank_of(ranks: int) -> Iterator[None]:
    """Makes this process rank 0 of a fake process group, and gives it all the samples."""

    def all_to_the_first(contexts: Any, lengths: Any, budget: int, _: int, cut: Any) -> Any:
        return packing.split_across_ranks(contexts, lengths, budget, 1, cut)

    with ExitStack() as stack:
        if ranks > 1:
            dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
            stack.callback(dist.destroy_process_group)
            # DTensor caches by mesh, and an equal mesh of an earlier trace names groups that are gone.
            stack.callback(_clear_sharding_prop_cache)
        stack.enter_context(patch.object(learner, "split_across_ranks", all_to_the_first))
        # These two pass between hosts, and ask nothing of a GPU.
        stack.enter_context(patch.object(distributed, "all_gather", lambda value: [value]))
        stack.enter_context(patch.object(distributed, "any_rank", bool))
        yield
