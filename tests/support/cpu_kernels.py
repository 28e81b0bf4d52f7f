"""Stand-ins on the CPU for the CUDA kernels, which follow those kernels' conventions and rounding."""

from contextlib import contextmanager
from itertools import pairwise

import torch

from curricle_trainers.models import flex


def _varlen_mask(cu_seq_q, cu_seq_k, max_q, max_k, causal, left, right, from_the_end):
    """Returns [Q, K]. FlashAttention lines up the ends of a sequence's queries and keys, and -1 is no limit."""
    assert cu_seq_q.dtype == cu_seq_k.dtype == torch.int32
    assert max_q >= cu_seq_q.diff().max()
    assert max_k >= cu_seq_k.diff().max()
    right, blocks = 0 if causal else right, []
    for queries, keys in zip(cu_seq_q.diff().tolist(), cu_seq_k.diff().tolist(), strict=True):
        behind = torch.arange(queries)[:, None] + (keys - queries if from_the_end else 0) - torch.arange(keys)
        blocks.append(((behind <= left) | (left < 0)) & ((-behind <= right) | (right < 0)))
    return torch.block_diag(*blocks)


@contextmanager
def flash_attention(from_the_end=True, extra_keys=0, gradient_factor=1.0):
    """Gives aten's FlashAttention a CPU kernel, below torch's own `varlen` operators. The arguments make it wrong."""

    def weights(q, k, bounds, causal, scale, window_size_left, window_size_right, **_):
        left = window_size_left + extra_keys * (window_size_left >= 0)
        mask = _varlen_mask(*bounds, causal, left, window_size_right, from_the_end)
        return (_heads(q, q) @ _heads(k, q).mT * scale).masked_fill(~mask, -torch.inf)

    @torch.autocast("cpu", enabled=False)
    def forward(q, k, v, *rest, scale=None, **options):
        assert q.dtype == k.dtype == v.dtype
        assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
        scores = weights(q, k, rest[:4], rest[5], scale or q.shape[-1] ** -0.5, **options)
        output = (scores.softmax(-1).to(q.dtype).float() @ _heads(v, q)).transpose(0, 1).to(q.dtype).contiguous()
        return output, scores.logsumexp(-1), *(torch.empty(0) for _ in range(3))

    def backward(upstream, q, k, v, output, logsumexp, *rest, scale=None, **options):
        assert upstream.dtype == q.dtype
        scale, upstream = scale or q.shape[-1] ** -0.5, _heads(upstream, q)
        p = (weights(q, k, rest[:4], rest[5], scale, **options) - logsumexp[..., None]).exp()
        ds = p * (upstream @ _heads(v, q).mT - (upstream * _heads(output, q)).sum(-1, keepdim=True))
        p, ds = p.to(q.dtype).float(), ds.to(q.dtype).float() * scale * gradient_factor
        found = ds @ _heads(k, q), ds.mT @ _heads(q, q), p.mT @ upstream
        return tuple(
            x.to(q.dtype).transpose(0, 1).unflatten(1, (like.shape[1], -1)).sum(2).contiguous()
            for x, like in zip(found, (q, k, v), strict=True)
        )

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield


def _heads(x, q):
    """Returns x [tokens, heads, D] in float32, as [q's heads, tokens, D]."""
    return x.float().repeat_interleave(q.shape[1] // x.shape[1], dim=1).transpose(0, 1)


def flex_mask(blocks):
    """Returns [Q, Q]: what the kernel computes, which is whole tiles unmasked, partial ones masked, and no others."""
    length = blocks.seq_lengths[0]
    found = []
    for counts, indices in pairwise(blocks.as_tuple()[2:10]):
        if counts.ndim == 3:
            assert counts.dtype == indices.dtype == torch.int32
            tiles = (indices.argsort(-1) < counts[..., None])[0, 0]
            found.append(tiles.repeat_interleave(flex.TILE, 0).repeat_interleave(flex.TILE, 1)[:length, :length])
    partial, whole, partial_by_key, whole_by_key = found
    assert torch.equal(partial, partial_by_key.T)
    assert torch.equal(whole, whole_by_key.T)
    assert not (partial & whole).any()
    tokens = torch.arange(length)
    return whole | (partial & blocks.mask_mod(0, 0, tokens[:, None], tokens))


def tiled_flex_attention(q, k, v, score_mod, blocks, scale, **_):
    """Stands in for `flex_attention`, which on a CPU has no backward pass, and uncompiled pays no heed to tiles."""
    k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = score_mod(q.float() @ k.mT * (scale or q.shape[-1] ** -0.5), 0, 0, 0, 0)
    return (scores.masked_fill(~flex_mask(blocks), -torch.inf).softmax(-1).to(q.dtype).float() @ v).to(q.dtype)
