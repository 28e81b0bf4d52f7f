"""The distribution that tokens are drawn from, shared by the torch engine and the trainer.

In shapes, N is rows and V is the vocabulary.
"""

import torch
from torch import Tensor

SORTED_ROWS = 128
"""Rows sorted at a time, since a sort takes several times the memory of its input."""


def top_p_filter(probs: Tensor, top_p: float) -> Tensor:
    """Returns `probs` [N, V] with zeros outside the nucleus: the fewest likeliest tokens that hold `top_p` of the mass.

    The result is not normalised again. Tokens that tie with the nucleus's last are kept.
    """
    return probs * (probs >= torch.cat([_top_p_threshold(rows, top_p) for rows in probs.split(SORTED_ROWS)]))


def _top_p_threshold(probs: Tensor, top_p: float) -> Tensor:
    """Returns the smallest probability in each row's nucleus, [N, 1]."""
    # Sorting a vocabulary is slow, and a few hundred tokens nearly always hold the mass.
    top = probs.topk(min(256, probs.shape[1])).values
    if (top.sum(1) < top_p).any():
        top = probs.sort(descending=True).values
    last = (top.cumsum(1) < top_p).sum(1, keepdim=True).clamp(max=top.shape[1] - 1)
    return top.gather(1, last)


def entropy(logits: Tensor, temperature: float) -> Tensor:
    """Returns the entropy, in nats, of each row's whole distribution after temperature: [N, V] -> [N]."""
    probs = (logits / temperature).softmax(1)
    return torch.special.entr(probs, out=probs).sum(1)


def sample_tokens(logits: Tensor, uniform: Tensor, temperature: float, top_p: float) -> tuple[Tensor, Tensor]:
    """Returns a token for each row, [N], and its log-prob after temperature and top-p, [N].

    `logits` is [N, V], and `uniform` [N] holds random numbers in [0, 1). Inverting the CDF takes one number a token, so
    a sample depends on its own seed and not on its batch. Temperature 0 is greedy, with the log-probs of temperature 1.
    """
    probs = (logits / (temperature or 1.0)).softmax(1)
    if not temperature:
        tokens = logits.argmax(1, keepdim=True)
        return tokens[:, 0], probs.gather(1, tokens)[:, 0].log()
    if top_p < 1:
        probs = top_p_filter(probs, top_p)
    cdf = probs.cumsum(1)
    mass = cdf[:, -1:]
    tokens = torch.searchsorted(cdf, (1 - uniform[:, None]) * mass).clamp(max=probs.shape[1] - 1)
    return tokens[:, 0], (probs.gather(1, tokens) / mass)[:, 0].log()
