"""Holds vLLM's log-probs with images to the trainer's, in a process of its own: vllm_images MODEL."""

import sys

import torch

from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.architecture import encoder_parameters
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime

from tests.support.generation import generate
from tests.support.lab import config_of, nudged, picture_batch
from tests.support.tiny import PLACEHOLDER

if __name__ == "__main__":
    runtime = Runtime(sys.argv[1], engine="vllm", cache_bytes=2**27)
    engine, policy = start_engine(runtime), nudged(Policy, config_of({"model": runtime.model}), runtime)
    # Longer than a cache block, so that a prefix cache that ignored the images would be used.
    prompts = [(*sample.prompt, *range(5, 150)) for sample in picture_batch(runtime.model)[0]]
    requests = [Request(i, prompt, seed=1000 * i, max_tokens=128) for i, prompt in enumerate(prompts)]

    def gap():
        found = generate(engine, requests, Sampling(1.0, 1.0, frozenset({2})))
        assert any(PLACEHOLDER in completion.tokens[:-1] for completion in found)
        expected = policy(prompts, [completion.tokens for completion in found]).logprobs
        return (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max().item()

    engine.load_weights(policy.weights(), "before")
    before = gap()
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in map(policy.model.get_parameter, sorted(encoder_parameters(policy.model))):
            parameter += 0.05 * torch.randn_like(parameter)
    stale = gap()
    engine.load_weights(policy.weights(frozen=False), "after")
    after = gap()
    print(f"largest gaps: {before:.1e}, with a stale tower {stale:.1e}, and after the update {after:.1e}")
    assert max(before, after) < 1e-4 and stale > 0.05
