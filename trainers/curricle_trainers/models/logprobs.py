"""The log-probs of tokens, from the hidden states that predict them. In shapes, N is tokens and V is the vocabulary."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.sampling import SORTED_ROWS, top_p_filter
from curricle_trainers.runtime import HEAD_TOKENS

Scores = tuple[Tensor, Tensor, Tensor]
"""The fields of a PolicyOutput, for one chunk of tokens."""


class PolicyOutput(NamedTuple):
    """What the policy computes for each response token. Every field is [N]."""

    logprobs: Tensor
    """The token's log-prob after temperature, over the whole vocabulary."""
    entropy: Tensor
    """The entropy of that distribution, in nats. Zero unless asked for."""
    top_p_logprobs: Tensor
    """The token's log-prob within the top-p nucleus, as an engine reports it. It has no gradient."""


def score_tokens(
    model: CausalLM, hidden: Tensor, tokens: Tensor, temperature: float, top_p: float, entropy: bool
) -> PolicyOutput:
    """Scores `tokens` [N] after `hidden` [N, hidden_size], with the model's `scorer` if it has one.

    Logits are made a chunk of tokens at a time, and again in the backward pass, so [N, V] is never held.
    """
    score = partial(getattr(model, "scorer", _score), model, temperature, top_p, entropy)
    whole, rest = divmod(len(tokens) - 1, size := HEAD_TOKENS[hidden.device.type])
    sizes = [rest + 1, *[size] * whole]
    *early, last = zip(hidden.split(sizes), tokens.split(sizes), strict=True)
    # The last chunk's logits are the first that the backward pass needs, so they are kept.
    chunks = [checkpoint(score, *chunk, use_reentrant=False) for chunk in early] + [score(*last)]
    return PolicyOutput(*map(torch.cat, zip(*chunks, strict=True)))


def _score(model: CausalLM, temperature: float, top_p: float, entropy: bool, hidden: Tensor, tokens: Tensor) -> Scores:
    return score_logits(model.forward_path.logits(model, hidden), tokens, temperature, top_p, entropy)


def score_logits(logits: Tensor, tokens: Tensor, temperature: float, top_p: float, entropy: bool) -> Scores:
    """Returns the scores of `tokens` [N] under float32 `logits` [N, V], which it overwrites."""
    scores: Scores = _InPlace.apply(logits, tokens, temperature, top_p, entropy)
    return scores


class _InPlace(torch.autograd.Function):
    """Turns the logits into log-probs, and later those into the logits' gradient, all in one buffer."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor, temperature: float, top_p: float, entropy: bool) -> Scores:
        table = logits.detach() if temperature == 1 else logits.detach().div_(temperature)
        torch.log_softmax(table, 1, out=table)
        logprobs = table.gather(1, tokens[:, None])[:, 0].clone()
        entropies, top_p_logprobs = torch.zeros_like(logprobs), logprobs.clone()
        for start in range(0, len(table) if entropy or top_p < 1 else 0, SORTED_ROWS):
            rows = slice(start, start + SORTED_ROWS)
            probs = table[rows].exp()
            if top_p < 1:
                top_p_logprobs[rows] -= top_p_filter(probs, top_p).sum(1).log()
            if entropy:
                entropies[rows] = -probs.mul_(table[rows]).sum(1)
        ctx.temperature = temperature
        ctx.save_for_backward(table, tokens, entropies)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(top_p_logprobs, *([] if entropy else [entropies]))
        return logprobs, entropies, top_p_logprobs

    @staticmethod
    def backward(ctx: Any, of_logprobs: Tensor | None, of_entropies: Tensor | None, _: Any) -> Any:
        """With p the distribution and H its entropy, d log p(token) = one-hot - p and dH = -p * (log p + H)."""
        table, tokens, entropies = (saved.detach() for saved in ctx.saved_tensors)
        chosen = (torch.zeros_like(entropies) if of_logprobs is None else of_logprobs / ctx.temperature)[:, None]
        factor = -chosen
        if of_entropies is not None:
            factor = (table + entropies[:, None]).mul_(of_entropies[:, None] / -ctx.temperature).sub_(chosen)
        return table.exp_().mul_(factor).scatter_add_(1, tokens[:, None], chosen), None, None, None, None
