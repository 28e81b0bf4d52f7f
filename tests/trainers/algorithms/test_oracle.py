"""Estimators and losses against numbers that verl 0.9.1 (Apache-2.0) computed in float64, from seeded random inputs."""

import json

import numpy as np
import pytest
import torch

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES, LossInputs, Trajectories
from curricle_trainers.algorithms.ppo import ppo_clip_loss
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.training import losses

from tests.conftest import ROOT

MODES = ("token-mean", "seq-mean-token-mean")


@pytest.fixture
def cases():
    return [json.loads(line) for line in (ROOT / "tests" / "stored" / "verl_oracle.jsonl").read_text().splitlines()]


def flat(rows):
    return torch.tensor([value for row in rows for value in row], dtype=torch.float64)


def estimate(name, given):
    lengths = np.array([len(row) for row in given["logp"]])
    mask = np.arange(lengths.max()) < lengths[:, None]
    rewards, values = np.zeros(mask.shape), np.zeros(mask.shape)
    rewards[np.arange(len(mask)), lengths - 1] = given["reward"]
    values[mask] = flat(given["value_old"])
    if name in ("ppo", "reinforce_pp"):
        rewards[mask] -= (
            given["kl_in_reward"] * losses.kl(flat(given["logp_old"]), flat(given["logp_ref"]), "k1").numpy()
        )
    settings = AlgorithmConfig(name=name, gamma=given["gamma"], lam=given["lambda"])
    batch = Trajectories(rewards, mask.astype(float), given["group"].count(given["group"][0]), values)
    return ALGORITHMS[name].estimator(batch, settings), mask


def aggregate(per_token, rows, mode):
    lengths = [len(row) for row in rows]
    weights = torch.tensor(losses.token_weights(lengths, mode, 0), dtype=torch.float64)
    return (per_token * weights.repeat_interleave(torch.tensor(lengths))).sum().item()


@pytest.mark.parametrize("name", ["grpo", "rloo", "reinforce_pp", "ppo"])
def test_advantages_and_policy_losses_match(cases, name):
    for case in cases:
        given, expected = case["input"], case["expected"]
        found, mask = estimate(name, given)
        advantages = torch.tensor(found.advantages[mask])
        assert advantages.tolist() == pytest.approx(flat(expected["advantage"][name]).tolist(), abs=1e-5)
        settings = AlgorithmConfig(clip=given["clip"], dual_clip=given["dual_clip"])
        loss, _ = ppo_clip_loss(
            LossInputs(flat(given["logp"]), flat(given["logp_old"]), advantages, mask.sum(1)), settings
        )
        for mode in MODES:
            assert aggregate(loss, given["logp"], mode) == pytest.approx(expected["policy_loss"][name][mode], abs=1e-5)


def test_returns_and_value_losses_match(cases):
    for case in cases:
        given, expected = case["input"], case["expected"]
        found, mask = estimate("ppo", given)
        returns = torch.tensor(found.returns[mask])
        assert returns.tolist() == pytest.approx(flat(expected["ppo_returns"]).tolist(), abs=1e-5)
        loss = losses.value_loss(flat(given["value"]), flat(given["value_old"]), returns, given["value_clip"])
        for mode in MODES:
            assert aggregate(loss, given["logp"], mode) == pytest.approx(expected["value_loss"][mode], abs=1e-5)


@pytest.mark.parametrize("name", ["k1", "k2", "k3"])
def test_kl_estimates_match(cases, name):
    for case in cases:
        found = losses.kl(flat(case["input"]["logp"]), flat(case["input"]["logp_ref"]), name)
        assert found.tolist() == pytest.approx(flat(case["expected"]["kl"][name]).tolist(), abs=1e-5)


@pytest.mark.parametrize("micro_batch", [1, 3, 99])
@pytest.mark.parametrize("name", ["gspo", "cispo"])
def test_gspos_and_cispos_losses_and_gradients_match_on_any_micro_batches(name, micro_batch):
    lines = (ROOT / "tests" / "stored" / "verl_losses.jsonl").read_text().splitlines()
    assert len(lines) == 12
    for case in map(json.loads, lines):
        given, expected = case["input"], case["expected"][name]
        settings = AlgorithmConfig(clip=given["clip_low"], clip_high=given["clip_high"])
        lengths = [len(row) for row in given["logp"]]
        weights = losses.token_weights(lengths, given["aggregation"], max(lengths))
        total, gradient = 0.0, []
        for start in range(0, len(lengths), micro_batch):
            part = slice(start, start + micro_batch)
            logprobs = flat(given["logp"][part]).requires_grad_()
            inputs = LossInputs(logprobs, flat(given["logp_old"][part]), flat(given["advantage"][part]), lengths[part])
            loss, _ = POLICY_LOSSES[name].compute(inputs, settings)
            loss = (loss * flat([[w] * n for w, n in zip(weights[part], lengths[part], strict=True)])).sum()
            loss.backward()
            total, gradient = total + loss.item(), gradient + logprobs.grad.tolist()
        assert total == pytest.approx(expected["loss"], abs=1e-5)
        assert gradient == pytest.approx(flat(expected["gradient"]).tolist(), abs=1e-5)
