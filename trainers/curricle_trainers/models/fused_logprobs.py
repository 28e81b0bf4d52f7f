"""Log-probs from the head's own bfloat16 logits, compiled for CUDA. It has not run on a GPU.

The cast, any cap, the temperature and the softmax fuse, and top-p needs neither a sort nor a value read by the host.
In shapes, N is tokens and V is the vocabulary.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from curricle_trainers.models import compiler
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.logprobs import Scores, score_logits

BISECTIONS = 20
"""These find the nucleus's least log-prob to about 1e-5. Tokens closer to it than that count as tied with it."""
TOLERANCE = 0.01


def scorer(model: CausalLM, temperature: float, top_p: float, entropy: bool, hidden: Tensor, tokens: Tensor) -> Scores:
    """Returns the scores of `tokens` [N] after `hidden` [N, hidden_size], for a model on the packed path."""
    raw = model.get_output_embeddings()(hidden)
    # A single row would be compiled apart.
    return (compiled() if len(raw) > 1 else scores)(raw, tokens, cap_of(model), temperature, top_p, entropy)


def cap_of(model: CausalLM) -> float | None:
    """Returns the bound c, where a model's logits become c * tanh(logit / c)."""
    return getattr(model.config, "final_logit_softcapping", None)


def scores(raw: Tensor, tokens: Tensor, cap: float | None, temperature: float, top_p: float, entropy: bool) -> Scores:
    """Returns the scores of `tokens` [N] under the head's output `raw` [N, V]. This is what is compiled."""
    table = (_capped(raw, cap) / temperature).log_softmax(1)
    logprobs = table.gather(1, tokens[:, None])[:, 0]
    entropies = -(table.exp() * table).sum(1) if entropy else torch.zeros_like(logprobs)
    return logprobs, entropies, logprobs.detach() - (_nucleus_mass(table.detach(), top_p).log() if top_p < 1 else 0.0)


def _capped(raw: Tensor, cap: float | None) -> Tensor:
    return cap * torch.tanh(raw.float() / cap) if cap else raw.float()


def _nucleus_mass(table: Tensor, top_p: float) -> Tensor:
    """Returns the probability that each row's nucleus holds, [N], by bisecting on its least log-prob."""

    def mass_from(floor: Tensor) -> Tensor:
        return table.exp().masked_fill_(table < floor[:, None], 0).sum(1)

    # Tokens below this hold less than 1 - top_p between them, in any vocabulary of under 2**24.
    width = -math.log((1 - top_p) / 2**24)
    floor = torch.full_like(table[:, 0], -width)
    for _ in range(BISECTIONS):
        width /= 2
        floor = torch.where(mass_from(floor + width) >= top_p, floor + width, floor)
    return mass_from(floor)


@cache
def compiled() -> Callable[..., Scores]:
    """Returns `scores` compiled for any number of tokens."""
    return compiler.for_any_length(scores, compiler.or_as_it_is("fused_logprobs"), fullgraph=False)


@torch.enable_grad()
def check(vocabulary: int, cap: float | None, dtype: torch.dtype, device: str) -> None:
    """Raises unless the compiled scores and their gradient agree with the plain ones, on made-up logits."""
    generator = torch.Generator(device).manual_seed(0)
    raw = (4 * torch.randn(24, vocabulary, generator=generator, device=device)).to(dtype).requires_grad_()
    tokens = torch.randint(vocabulary, (len(raw),), generator=generator, device=device)
    settings = 0.7, 0.9, True
    results = []
    for own in (compiled()(raw, tokens, cap, *settings), score_logits(_capped(raw, cap) * 1, tokens, *settings)):
        (gradient,) = torch.autograd.grad(own[0].sum() + own[1].sum(), raw)
        results.append([*own, gradient.float()])
    compiler.require_compiled("fused_logprobs")
    for name, found, expected in zip(("log-prob", "entropy", "top-p log-prob", "gradient"), *results, strict=True):
        if not (found - expected).abs().max() <= TOLERANCE * (1 + (name == "gradient") * expected.abs().max()):
            raise ArithmeticError(f"the {name} differs from the plain path's")
