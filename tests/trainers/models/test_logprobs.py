import pytest
import torch

from curricle_trainers.models import fused_logprobs
from curricle_trainers.models.logprobs import score_logits
from curricle_trainers.models.sampling import top_p_filter

SCORERS = {
    "in place": lambda logits, *rest: score_logits(logits * 1, *rest),
    "fused": lambda logits, tokens, *rest: fused_logprobs.scores(logits, tokens, None, *rest),
}


@pytest.mark.parametrize("weights", [(1, 0), (0, 1), (1, -2)])
@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.6, 0.8), (1.5, 0.999), (1.0, 0.01)])
@pytest.mark.parametrize("name", SCORERS)
def test_scores_and_their_gradient_are_autograds(name, temperature, top_p, weights):
    generator = torch.Generator().manual_seed(0)
    logits = (3 * torch.randn(150, 700, generator=generator)).requires_grad_()
    logits.data[:5] = logits.data[:5].round()  # ties at the nucleus's edge
    tokens, upstream = torch.randint(700, (150,), generator=generator), torch.randn(150, generator=generator)
    policy = torch.distributions.Categorical(logits=logits / temperature)
    mass = top_p_filter(policy.probs, top_p).sum(1) if top_p < 1 else torch.ones(150)
    expected = policy.log_prob(tokens), policy.entropy(), policy.log_prob(tokens) - mass.log()
    found = SCORERS[name](logits, tokens, temperature, top_p, True)

    def gradient(scores):
        loss = sum((weight * upstream * score).sum() for weight, score in zip(weights, scores, strict=False) if weight)
        return torch.autograd.grad(loss, logits)

    torch.testing.assert_close(tuple(found), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradient(found), gradient(expected), atol=1e-5, rtol=1e-4)
    assert not found[2].requires_grad


def test_the_check_refuses_scores_that_ignore_the_cap(monkeypatch):
    monkeypatch.setattr(fused_logprobs, "compiled", lambda: fused_logprobs.scores)
    fused_logprobs.check(500, 5.0, torch.bfloat16, "cpu")
    monkeypatch.setattr(
        fused_logprobs,
        "compiled",
        lambda: lambda raw, tokens, _, *rest: fused_logprobs.scores(raw, tokens, None, *rest),
    )
    with pytest.raises(ArithmeticError, match="log-prob differs"):
        fused_logprobs.check(500, 5.0, torch.bfloat16, "cpu")
