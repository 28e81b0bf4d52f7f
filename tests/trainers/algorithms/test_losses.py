import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES, LossInputs, Trajectories
from curricle_trainers.algorithms.capo import capo_mask, negative_weight
from curricle_trainers.algorithms.ppo import ppo_clip_loss
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.training import losses


@pytest.mark.parametrize(
    ("mode", "weights"),
    [
        ("token-mean", [1 / 5, 1 / 5]),
        ("token-sum", [1, 1]),
        ("seq-mean-token-mean", [1 / 2, 1 / 8]),
        ("seq-mean-token-sum", [1 / 2, 1 / 2]),
        ("seq-mean-token-sum-norm", [1 / 20, 1 / 20]),
    ],
)
def test_each_aggregation_weighs_tokens_as_its_name_says(mode, weights):
    assert losses.token_weights([1, 4], mode, max_tokens=10) == weights


def test_the_surrogate_is_clipped_above_below_and_by_the_dual_clip():
    ratios, advantages = torch.tensor([2.0, 0.5, 5.0, 1.1]), torch.tensor([1.0, -1.0, -1.0, 1.0])
    loss, clipped = ppo_clip_loss(
        LossInputs(ratios.log(), torch.zeros(4), advantages, [4]), AlgorithmConfig(clip_high=0.3)
    )
    assert loss.tolist() == pytest.approx([-1.3, 0.8, 3.0, -1.1])
    assert clipped.tolist() == [True, True, False, False]


def test_a_plus_keeps_the_kl_value_and_takes_the_gradient_of_k2():
    logprobs = torch.tensor([-1.0], requires_grad=True)
    value = losses.kl(logprobs, torch.tensor([-1.5]), "k3+")
    value.backward()
    assert (value.item(), logprobs.grad.item()) == pytest.approx((math.exp(-0.5) - 0.5, 0.5))


@pytest.mark.parametrize(("level", "weights"), [("token", [1.5, 1.2, 0.5, 2]), ("sequence", [0.9, 0.9, 0.9, 2])])
def test_mismatch_weights_are_capped_ratios(level, weights):
    trainer = torch.tensor([1.5, 1.2, 0.5, 7.0]).log()
    assert losses.truncated_is_weights(
        trainer, torch.zeros(4), [3, 1], AlgorithmConfig(mismatch=level)
    ).tolist() == pytest.approx(weights)


@pytest.mark.parametrize("name", ["grpo", "rloo"])
def test_equal_rewards_have_an_advantage_of_exactly_zero(name):
    batch = Trajectories(np.full((3, 1), 0.1), np.ones((3, 1)), group_size=3)
    assert not ALGORITHMS[name].estimator(batch, AlgorithmConfig()).advantages.any()


def test_capo_masks_by_the_mean_advantage_or_by_token_and_keeps_zero():
    advantages, mask = np.array([[3.0, -1.0], [1.0, -2.0], [0.0, -9.0]]), np.array([[1, 1], [1, 1], [1, 0]])
    assert capo_mask(advantages, mask, 0.0, by_token=False).tolist() == [[1, 1], [0, 0], [1, 0]]
    assert capo_mask(advantages, mask, 0.25, by_token=True).tolist() == [[1, 0.25], [1, 0.25], [1, 0]]


def test_the_ramp_brings_negative_advantages_in_after_the_switch():
    assert [negative_weight(step, 2, 0) for step in range(4)] == [0, 0, 1, 1]
    assert [negative_weight(step, 2, 3) for step in range(7)] == [0, 0, 0.25, 0.5, 0.75, 1, 1]


def test_a_responses_mean_has_the_gradient_of_a_mean_and_ignores_the_other_responses():
    values = torch.tensor([1.0, 2.0, 6.0, torch.inf, 3.0, 5.0], requires_grad=True)
    means = LossInputs(values, values, values, [3, 1, 2]).response_mean(values)
    assert means.tolist() == [3, 3, 3, math.inf, 4, 4]
    means[0].backward()
    assert values.grad.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0, 0, 0])


@pytest.mark.parametrize("name", ["ppo", "gspo", "cispo"])
def test_a_loss_takes_the_same_operations_for_any_number_of_responses_and_reads_no_value(name):
    def operations(lengths):
        logprobs = torch.empty(sum(lengths), device="meta", requires_grad=True)
        fixed, settings, seen = logprobs.detach(), AlgorithmConfig(mismatch="sequence"), []

        class Recorded(TorchDispatchMode):
            def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
                seen.append(operation)
                return operation(*args, **kwargs or {})

        with Recorded():
            loss, _ = POLICY_LOSSES[name].compute(LossInputs(logprobs, fixed, fixed, lengths), settings)
            loss = loss * losses.truncated_is_weights(fixed, fixed, lengths, settings) + losses.kl(
                logprobs, fixed, "k3+"
            )
            loss.sum().backward()
        return seen

    assert operations([4, 2]) == operations([3, 1, 5] * 10)
