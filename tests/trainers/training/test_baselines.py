"""DAPO, Dr. GRPO, PSR and NSR as whole steps, their parts as settings, and plugins' estimators and losses."""

import pytest
import torch

from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.problem import Grade
from curricle_trainers.engines.base import Completion
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import Rollout
from curricle_trainers.runtime import Runtime, TrainingError
from curricle_trainers.settings import TrialConfig
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.training.shaping import is_correct, shaped_reward
from curricle_trainers.trial.idle import idle_settings
from curricle_trainers.trial.normalize import normalize

from tests.support.lab import (
    METHOD_PLUGIN,
    config_of,
    distance,
    fixed_batch,
    gradients,
    nudged,
    plain_logprobs,
    series,
    toy_spec,
    train,
)


def settings_of(**algorithm):
    return normalize(config_of({"model": "m", "algorithm": algorithm})).algorithm


def rollout(length, reward=1.0, truncated=False):
    return Rollout(0, Completion(0, (5,) * length, [], truncated, None), "", Grade(True, True, reward))


def test_an_algorithms_own_values_give_way_to_the_sweeps_even_at_the_general_default():
    assert (settings_of(name="dapo").dual_clip, settings_of(name="dapo", dual_clip=3).dual_clip) == (10, 3)
    specs = [toy_spec("m", {"algorithm": {"name": "dapo"} | own}) for own in ({}, {"dual_clip": 10}, {"dual_clip": 3})]
    assert specs[0].id == specs[1].id != specs[2].id
    for spec in specs:  # a stored trial's settings are read again
        assert normalize(TrialConfig(**spec.config.model_dump())).algorithm == spec.config.algorithm


@pytest.mark.parametrize(("length", "reward"), [(1, 1), (16384, 1), (17408, 0.75), (20480, 0)])
def test_the_overlong_penalty_rises_over_the_buffer(length, reward):
    assert shaped_reward(rollout(length), settings_of(name="dapo"), -1, 20480) == reward


def test_dr_grpo_gives_a_truncated_response_nothing_even_if_it_is_right():
    for name, expected in ("dr_grpo", (-2, False)), ("grpo", (6, True)):
        cut, settings = rollout(9, 6, truncated=True), settings_of(name=name)
        assert (shaped_reward(cut, settings, -2, 9), is_correct(cut, settings)) == expected


@pytest.mark.parametrize("name", ["dr_grpo", "psr", "nsr"])
def test_the_gradient_is_that_of_the_formula(tiny, name):
    config = config_of({"model": tiny, "algorithm": {"name": name, "group_size": 4}, "rollout.max_tokens": 30})
    policy, (samples, scores) = nudged(Policy, config, Runtime(tiny)), fixed_batch()
    policy.model.set_attn_implementation("eager")
    terms = [plain_logprobs(policy.model, sample) for sample in samples]
    if name == "dr_grpo":
        rewards = torch.tensor(scores).view(-1, 4)
        advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
        loss = sum(-a * logprobs.sum() for a, (logprobs, _) in zip(advantages, terms, strict=True)) / (12 * 30)
    else:
        kept = [term for term, score in zip(terms, scores, strict=True) if (score >= 1) == (name == "psr")]
        sign = 1 if name == "psr" else -1
        loss = torch.cat([-sign * logprobs - 0.001 * entropy for logprobs, entropy in kept]).mean()
    loss.backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in policy.trainable().values()])
    assert distance(gradients(config, *fixed_batch()), expected) < 1e-5


def test_psr_with_no_right_response_has_no_gradient(tiny):
    config = config_of({"model": tiny, "algorithm": {"name": "psr", "group_size": 4}})
    assert not gradients(config, fixed_batch()[0], [0.0] * 12).any()


@pytest.mark.parametrize("algorithm", [{"name": "dapo"}, {"name": "ppo", "dynamic_sampling": True}])
def test_dynamic_sampling_fills_the_batch_with_groups_whose_accuracy_varies(tiny, tmp_path, monkeypatch, algorithm):
    verdicts, update = [], PolicyGradient.update

    def watched(self, samples, scores, correct, *rest):
        verdicts.append(torch.tensor(correct).view(-1, 2))
        return update(self, samples, scores, correct, *rest)

    monkeypatch.setattr(PolicyGradient, "update", watched)
    spec = toy_spec(tiny, {"algorithm": algorithm | {"group_size": 2}, "train.max_steps": 2, "capo.switch": 0.5})
    train(tmp_path, spec)
    assert [groups.sum(1).tolist() for groups in verdicts] == [[1] * 4] * 2
    assert max(series(tmp_path, spec, "sampled_prompts")) > 4
    assert series(tmp_path, spec, "accuracy") != [0.5, 0.5], "metrics are of all that was sampled"


def test_a_batch_that_cannot_be_filled_fails_with_the_reason_or_is_trained_as_it_is(tiny, tmp_path):
    settings = {"dataset": {"name": "linear_depth", "train_levels": 1}, "train.max_steps": 1}
    settings["algorithm"] = {"name": "dapo", "max_sampling_rounds": 2}
    with pytest.raises(TrainingError, match=r"only 0 of 4 prompts .* among 8 with an accuracy of 0.0%"):
        train(tmp_path, toy_spec(tiny, settings))
    spec = toy_spec(tiny, settings | {"algorithm.short_batch": "train"})
    train(tmp_path, spec)
    assert series(tmp_path, spec, "kept_prompts") == series(tmp_path, spec, "grad_norm") == [0]


def test_a_plugins_estimator_and_loss_take_options(tiny):
    load_plugins([METHOD_PLUGIN])

    def gradient(scores=None, **algorithm):
        samples, mixed = fixed_batch()
        config = config_of({"model": tiny, "algorithm": {"name": "scaled", "group_size": 4} | algorithm})
        return gradients(config, samples, scores or mixed)

    assert distance(gradient(options={"factor": 3}, loss="reinforce"), 3 * gradient()) < 1e-5
    # With no advantage anywhere, only a loss of its own moves the policy, so its samples may not be skipped.
    sft = gradients(config_of({"model": tiny, "algorithm": "sft"}), *fixed_batch())
    assert distance(gradient([0.0] * 12, loss="reinforce", loss_options={"imitation": 1}), sft) < 1e-5


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"algorithm.clip_high": 0.3}, "grpo: algorithm.clip_high can have no effect with one update a step"),
        ({"algorithm": "gspo"}, "algorithm.clip, algorithm.clip_high, algorithm.loss can have no effect"),
        ({"algorithm": {"name": "gspo", "mini_batches": 4}}, None),
        ({"algorithm.gamma": 0.9}, "algorithm.gamma has no effect on any trial here (grpo)"),
        ({"algorithm": {"name": "psr", "overlong_buffer": 0.1}}, "algorithm.overlong_buffer has no effect"),
        ({"algorithm": "psr", "capo.switch": 0.2}, "CAPO has no effect"),
        ({"algorithm": "nsr", "capo.switch": 0.2}, "no gradient before the switch"),
        ({"curriculum.options": {"sigma": 1}}, "curriculum.options has no effect on any trial here (standard)"),
        ({"algorithm": {"name": "sft", "clip_high": 0.3}}, None),
    ],
)
def test_a_setting_that_can_have_no_effect_is_named(settings, warning):
    config = config_of({"model": "m"}, settings)
    found = idle_settings([(config, normalize(config))])
    assert [warning in text for text in found] == ([True] if warning else [])
