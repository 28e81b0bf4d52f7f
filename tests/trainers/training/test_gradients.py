"""Every shortcut in the trainer against the plain computation, one sequence at a time in transformers."""

import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from curricle_trainers.models import attention, kernels, logprobs, onednn
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.packed_path import PackedPath
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings

from tests.conftest import ROOT
from tests.support.lab import config_of, distance, fixed_batch, gradients, nudged, plain_logprobs
from tests.support.on_ranks import CASES, FAMILY_CASES, OFF_POLICY_CASES
from tests.support.peak import Peak
from tests.support.tiny import FAMILIES, build_model


def plain_gradient(config, samples, scores, phase_one):
    """GRPO with CAPO's Eq. 5, or SFT, with nothing packed, shared or skipped."""
    settings, temperature = config.algorithm, config.rollout.temperature
    policy = nudged(Policy, config, Runtime(config.model.name))
    policy.model.set_attn_implementation("eager")
    reference = AutoModelForCausalLM.from_pretrained(config.model.name, attn_implementation="eager")
    rewards = torch.tensor(scores, dtype=torch.float64).view(-1, settings.group_size)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)).flatten()
    tokens = sum(len(sample.response) for sample in samples)
    for sample, advantage in zip(samples, advantages.tolist(), strict=True):
        logprobs, entropy = plain_logprobs(policy.model, sample, temperature)
        d = logprobs - plain_logprobs(reference, sample, temperature)[0].detach()
        loss = -advantage * (logprobs - logprobs.detach()).exp()
        if settings.mismatch == "token":
            loss = loss * (logprobs.detach() - sample.columns["rollout_logprobs"]).exp().clamp(max=2)
        loss = loss + settings.kl_coef * ((-d).exp() + d - 1) - settings.entropy_coef * entropy
        loss = -logprobs if settings.name == "sft" else loss * (advantage >= 0 or not phase_one)
        (loss.sum() / tokens if settings.aggregation == "token-mean" else loss.mean() / len(samples)).backward()
    return torch.cat([parameter.grad.flatten() for parameter in policy.trainable().values()])


@pytest.mark.parametrize("family", FAMILIES)
def test_log_probs_equal_transformers_own(models, family):
    runtime, (samples, _) = Runtime(models(family)), fixed_batch()
    policy = Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).shard()
    model = AutoModelForCausalLM.from_pretrained(models(family), attn_implementation="eager")
    found = policy([s.prompt for s in samples], [s.response for s in samples], 0.7).logprobs
    expected = torch.cat([plain_logprobs(model, sample, 0.7)[0] for sample in samples])
    assert (found - expected).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("family", "settings", "phase_one"),
    [
        ("llama", {"algorithm": "sft"}, False),
        ("qwen2", {"algorithm": "sft", "lora.rank": 4, "train.gradient_checkpointing": True}, False),
        ("llama", {}, False),
        ("llama", {}, True),
        ("gemma2", {"rollout.temperature": 0.7, "train.gradient_checkpointing": True}, True),
        ("qwen3", {"algorithm.kl_coef": 0.5, "algorithm.aggregation": "seq-mean-token-mean"}, True),
        ("qwen2", {"algorithm.kl_coef": 0.5, "lora.rank": 4}, False),
        ("llama", {"algorithm.entropy_coef": 0.3, "algorithm.mismatch": "token"}, True),
        ("llama", {"algorithm.passes": 2}, False),
        ("granite", {"algorithm.entropy_coef": 0.3, "train.micro_batch_tokens": 60}, False),
        ("lfm2", {"algorithm.kl_coef": 0.5, "lora.rank": 4, "train.gradient_checkpointing": True}, True),
    ],
)
def test_the_gradient_is_that_of_the_plain_computation(models, monkeypatch, family, settings, phase_one):
    monkeypatch.setitem(logprobs.HEAD_TOKENS, "cpu", 16)
    monkeypatch.setattr(attention, "CAPPED_QUERIES", 5)
    config = config_of({"model": models(family), "algorithm.group_size": 4}, settings)
    expected = plain_gradient(config, *fixed_batch(), phase_one)
    monkeypatch.setattr(onednn, "SMALLEST", 0)
    assert distance(gradients(config, *fixed_batch(), negative_weight=float(not phase_one)), expected) < 1e-5


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_responses_that_begin_alike_have_the_plain_gradient(models, family):
    def alike():
        samples, scores = fixed_batch()
        for i, sample in enumerate(samples):  # one ends inside another, and two are the same
            sample.response = [(5, 6, 7, 8), (5, 6), (5, 6, 9, 8, 7), (5, 6, 7, 8)][i % 4]
            sample.columns = {"rollout_logprobs": torch.zeros(len(sample.response))}
        return samples, scores

    config = config_of({"model": models(family), "algorithm": {"group_size": 4, "entropy_coef": 0.3}})
    assert distance(gradients(config, *alike()), plain_gradient(config, *alike(), False)) < 1e-5


def test_a_second_pass_clips_the_ratio_to_the_policy_that_sampled(tiny):
    config = config_of({"model": tiny, "algorithm": {"group_size": 4, "passes": 2}, "train.lr": 0.003})
    policy, (samples, scores) = nudged(Policy, config, Runtime(tiny)), fixed_batch()
    policy.model.set_attn_implementation("eager")
    optimizer = torch.optim.AdamW(policy.parameters(), config.train.lr)
    rewards = torch.tensor(scores, dtype=torch.float64).view(-1, 4)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)).flatten()
    advantages = advantages.repeat_interleave(torch.tensor([len(sample.response) for sample in samples]))
    old = None
    for _ in range(2):
        optimizer.zero_grad()
        logprobs = torch.cat([plain_logprobs(policy.model, sample)[0] for sample in samples])
        old = logprobs.detach() if old is None else old
        ratio = (logprobs - old).exp()
        loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2))
        torch.where(advantages < 0, torch.minimum(loss, -3 * advantages), loss).mean().backward()
        expected = torch.cat([parameter.grad.flatten() for parameter in policy.parameters()])
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
    assert 0.05 < (loss > -advantages * ratio).float().mean() < 0.95, "the clip must be in force for some tokens"
    assert distance(gradients(config, *fixed_batch(), update=1), expected) < 1e-3


@pytest.mark.parametrize("checkpointing", [False, True])
def test_short_answers_to_a_long_prompt_do_not_each_keep_its_keys(tiny, monkeypatch, checkpointing):
    monkeypatch.setattr(kernels, "Cascade", lambda packed: packed)
    train = {"gradient_checkpointing": checkpointing, "micro_batch_tokens": 4096}
    config, found = config_of({"model": tiny, "algorithm.group_size": 16, "train": train}), []
    for copies in (attention.KEY_COPIES, 10**6):
        monkeypatch.setattr(attention, "KEY_COPIES", copies)
        samples, scores = fixed_batch(4, 16)
        for sample in samples:
            sample.prompt, sample.response = (*range(5, 205), *sample.prompt), sample.response[:2]
            sample.columns = {"rollout_logprobs": sample.columns["rollout_logprobs"][:2]}
        with Peak() as peak:
            found.append((gradients(config, samples, scores), peak))
    (frugal, low), (plain, high) = found
    assert torch.equal(frugal, plain) and low.bytes < 0.5 * high.bytes


@pytest.mark.parametrize("tokens", [1, 30, 70])
@pytest.mark.parametrize("case", CASES | OFF_POLICY_CASES)
def test_the_gradient_does_not_depend_on_micro_batches(tiny, case, tokens):
    settings = (CASES | OFF_POLICY_CASES)[case]
    whole, split = (config_of({"model": tiny, "train.micro_batch_tokens": n}, settings) for n in (4096, tokens))
    assert distance(*(gradients(config, *fixed_batch(), update=-1) for config in (split, whole))) < 1e-5


@pytest.mark.slow
def test_the_gradient_does_not_depend_on_the_number_of_ranks(models, tmp_path):
    command = [sys.executable, "-m", "tests.support.on_ranks", models("qwen2"), str(tmp_path), "2"]
    others = [f"{case}={models(family)}" for case, (family, _) in FAMILY_CASES.items()]
    ranks = [subprocess.Popen([*command, str(rank), *others], cwd=ROOT) for rank in range(2)]
    assert [process.wait(300) for process in ranks] == [0, 0]
    for case, settings in (CASES | OFF_POLICY_CASES).items():
        expected = gradients(config_of({"model": models("qwen2")}, settings), *fixed_batch(), update=-1)
        assert distance(torch.load(tmp_path / case), expected) < 1e-5, case
    for case, (family, settings) in FAMILY_CASES.items():
        config = config_of({"model": models(family)}, settings)
        gradient, weights = torch.load(tmp_path / case)
        assert distance(gradient, gradients(config, *fixed_batch())) < 1e-5, case
        torch.testing.assert_close(weights, dict(nudged(Policy, config, Runtime(config.model.name)).weights()))
    for case in ("grpo", "lora"):
        assert 1e-4 < distance(*(torch.load(tmp_path / name) for name in (f"half_{case}", case))) < 0.05, case


def test_in_phase_one_a_negative_trajectory_has_no_gradient(tiny):
    config = config_of({"model": tiny, "algorithm": {"group_size": 4, "kl_coef": 0.5}})

    def gradient(reverse_loser, weight):
        samples, scores = fixed_batch()
        loser = samples[scores.index(0.0)]
        loser.response = tuple(token + 1 for token in loser.response) if reverse_loser else loser.response
        return gradients(config, samples, scores, weight)

    assert torch.equal(gradient(False, 0.0), gradient(True, 0.0))
    assert distance(gradient(False, 1.0), gradient(True, 1.0)) > 0.01


def test_the_critic_learns_from_all_samples_in_phase_one(tiny):
    config = config_of({"model": tiny, "algorithm": {"name": "ppo", "group_size": 4}})
    masked, plain = (gradients(config, *fixed_batch(), weight) for weight in (0.0, 1.0))
    actor = len(gradients(config_of({"model": tiny, "algorithm": "sft"}), *fixed_batch()))
    assert torch.equal(masked[actor:], plain[actor:]) and plain[actor:].any()
    assert distance(masked[:actor], plain[:actor]) > 0.01


def test_bfloat16_gives_nearly_the_float32_gradient(tiny):
    low, high = (config_of({"model": tiny, "algorithm.group_size": 4, "train.precision": p}) for p in ("bf16", "fp32"))
    assert 1e-4 < distance(gradients(low, *fixed_batch()), gradients(high, *fixed_batch())) < 0.05


def test_rounding_in_bfloat16_does_not_keep_a_sound_model_from_the_packed_path(tmp_path):
    sensitive = build_model(tmp_path, "qwen2", initializer_range=3.0, num_hidden_layers=6)
    model = load_model(Runtime(str(sensitive)), "bfloat16")
    assert len(model.model.layers) == 6 and isinstance(model.forward_path, PackedPath)
