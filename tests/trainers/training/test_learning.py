"""Whole runs of the loop on a task that a tiny random model can learn."""

from statistics import fmean

import pytest
import torch

from curricle_trainers.rollout.torch_engine import TorchEngine
from curricle_trainers.runtime import TrainingError
from curricle_trainers.storage.evaluations import read_completions
from curricle_trainers.storage.store import Store
from curricle_trainers.training import policy_gradient

from tests.support.lab import saved_weights, series, toy_spec, train
from tests.support.tiny import FAMILIES

pytestmark = pytest.mark.slow

FLIPPED = """
import curricle

@curricle.estimator("flipped")
def flipped(batch):
    centred = batch.centred()
    return -centred / (centred.std(axis=1, ddof=1, keepdims=True) + 1e-6)
"""


def gain(folder, model, settings, plugins=()):
    spec = toy_spec(model, {"train.max_steps": 20, "algorithm.group_size": 8} | settings, plugins)
    train(folder, spec)
    rewards = series(folder, spec, "reward")
    return fmean(rewards[-3:]) - fmean(rewards[:3])


@pytest.mark.parametrize("switch", [0, 0.5])
@pytest.mark.parametrize("algorithm", ["grpo", "ppo", "rloo", "reinforce_pp"])
def test_each_algorithm_raises_the_reward_with_and_without_capo(tmp_path, tiny, algorithm, switch):
    assert gain(tmp_path, tiny, {"algorithm": algorithm, "capo.switch": switch}) > 0.3


def test_with_the_advantage_flipped_the_reward_falls(tmp_path, tiny):
    (tmp_path / "flipped.py").write_text(FLIPPED)
    assert gain(tmp_path, tiny, {"algorithm": "flipped"}, [str(tmp_path / "flipped.py")]) < 0


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_learns_by_sft_and_by_rl(tmp_path, models, family):
    spec = toy_spec(models(family), {"algorithm": "sft", "lora.rank": 8, "train.max_steps": 10})
    train(tmp_path, spec)
    losses = series(tmp_path, spec, "loss")
    assert losses[-1] < losses[0] - 0.5
    assert gain(tmp_path, models(family), {"algorithm.mini_batches": 2, "rollout.top_p": 0.9}) > 0.2


def test_switch_zero_is_the_algorithm_without_capos_mask_and_another_switch_is_not(tmp_path, tiny, monkeypatch):
    def run(name, settings):
        spec = toy_spec(tiny, settings)
        train(tmp_path / name, spec)
        return saved_weights(tmp_path / name, spec.history.final, tiny), series(tmp_path / name, spec, "capo_phase")

    zero, third = run("zero", {"capo.switch": 0}), run("third", {"capo.switch": 0.34})
    monkeypatch.setattr(policy_gradient, "capo_mask", lambda advantages, mask, *_: mask)
    plain = run("plain", {})
    assert torch.equal(plain[0], zero[0]) and not torch.equal(plain[0], third[0])
    assert (zero[1], third[1]) == ([2] * 6, [1, 1, 2, 2, 2, 2])


def test_rl_begins_from_its_merged_warm_start_which_is_also_its_reference(tmp_path, tiny):
    warm = {"train": {"lr": 0.02, "batch_size": 4, "max_steps": 25}, "lora.rank": 8}
    spec = toy_spec(tiny, {"warm_start": warm, "algorithm.kl_coef": 0.1, "train.max_steps": 2})
    cold = toy_spec(tiny, {"train.max_steps": 1})
    train(tmp_path, spec)
    train(tmp_path, cold)
    assert series(tmp_path, spec, "reward")[0] > 1.5 * series(tmp_path, cold, "reward")[0]
    first, second = series(tmp_path, spec, "kl")
    assert first < 1e-8 < 1e-3 < second
    assert max(series(tmp_path, spec, "logprob_gap")) < 1e-4


def test_the_kl_controller_lowers_a_penalty_that_is_under_its_target(tmp_path, tiny):
    kl = {"kl_coef": 0.1, "kl_in": "reward", "kl_target": 100, "kl_horizon": 32}
    spec = toy_spec(tiny, {"algorithm": kl, "train.max_steps": 3})
    train(tmp_path, spec)
    assert series(tmp_path, spec, "kl_coef") == pytest.approx([0.1, 0.09, 0.081])


def test_evaluating_changes_nothing_in_training(tmp_path, tiny):
    spec = toy_spec(tiny, {"eval": {"every": 1, "temperature": 1.0, "samples": 3}})
    for evaluate in (False, True):
        train(tmp_path / str(evaluate), spec, evaluate=evaluate)
    assert torch.equal(*(saved_weights(tmp_path / name, spec.history.final, tiny) for name in ("False", "True")))
    levels = Store(tmp_path / "True").evaluation(spec.history.origin, spec.evaluations[0].key)["levels"]
    assert [level["n"] for level in levels] == [2, 2, 2]
    assert 0 < fmean(level["accuracy"] for level in levels) < fmean(level["pass_at_k"] for level in levels)


def test_a_rollout_from_stale_weights_is_an_error(tmp_path, tiny, monkeypatch):
    load = TorchEngine.load_weights
    monkeypatch.setattr(TorchEngine, "load_weights", lambda self, w, v: None if self._version else load(self, w, v))
    with pytest.raises(TrainingError, match="stale rollouts"):
        train(tmp_path, toy_spec(tiny, {}))


def test_a_longer_budget_generates_only_the_truncated_completions_and_gives_the_same_result(tmp_path, tiny):
    def evaluate(folder, max_tokens):
        settings = {"algorithm": "zero_shot", "eval": {"max_tokens": max_tokens, "temperature": 1.0, "samples": 4}}
        spec = toy_spec(tiny, settings)
        train(folder, spec, evaluate=True)
        place = spec.history.origin, spec.evaluations[0].key
        return Store(folder).evaluation(*place)["generated"], read_completions(Store(folder), *place)

    (first, short), (second, longer) = evaluate(tmp_path, 60), evaluate(tmp_path, 120)
    assert 0 < second == sum(row["truncated"] for row in short) < first == 24
    assert longer == evaluate(tmp_path / "fresh", 120)[1]
