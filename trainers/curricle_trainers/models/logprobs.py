"""The log-probs of tokens, from the hidden states that predict them. In shapes, N is tokens."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.sampling import top_p_filter
from curricle_trainers.runtime import HEAD_TOKENS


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
    """Scores `tokens` [N] after `hidden` [N, hidden_size].

    Logits are made a chunk of tokens at a time, and again in the backward pass, so [N, vocabulary] is never held.
    """

    def score(hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = model.forward_path.logits(model, hidden)
        table = (scores if temperature == 1 else scores / temperature).log_softmax(1)
        logprobs = table.gather(1, tokens[:, None])[:, 0]
        log_mass = top_p_filter(table.detach().exp(), top_p).sum(1).log() if top_p < 1 else 0.0
        entropies = -(table.exp() * table).sum(1) if entropy else torch.zeros_like(logprobs)
        return logprobs, entropies, logprobs.detach() - log_mass

    size = HEAD_TOKENS[hidden.device.type]
    *early, last = zip(hidden.split(size), tokens.split(size), strict=True)
    # The last chunk's logits are the first that the backward pass needs, so they are kept.
    chunks = [checkpoint(score, *chunk, use_reentrant=False) for chunk in early] + [score(*last)]
    return PolicyOutput(*map(torch.cat, zip(*chunks, strict=True)))
