"""The entropy that a step logs, against transformers' logits for every response."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from curricle_trainers.engines.base import Completion
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout import torch_engine
from curricle_trainers.runtime import Runtime
from curricle_trainers.training.learner import Learner
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.trial.normalize import normalize

from tests.support.lab import config_of, fixed_batch, plain_logprobs, saved_weights, series, toy_spec, train


def step(folder, model, top_p):
    """Returns a first step's entropy as logged and as computed directly, and its recipe."""
    settings = {"rollout": {"top_p": top_p, "temperature": 0.7}, "algorithm.group_size": 16, "capo.switch": 1.0}
    spec, samples, update = toy_spec(model, settings | {"train.max_steps": 1}), [], PolicyGradient.update
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            PolicyGradient, "update", lambda self, own, *rest: samples.extend(own) or update(self, own, *rest)
        )
        train(folder, spec)
    assert series(folder, spec, "trained_share")[0] < 1
    plain = AutoModelForCausalLM.from_pretrained(model)
    direct = torch.cat([plain_logprobs(plain, sample, 0.7)[1] for sample in samples]).mean().item()
    return series(folder, spec, "entropy")[0], direct, spec


def test_under_top_p_it_is_that_of_the_whole_distribution_whether_or_not_the_engine_reports_it(
    tiny, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delattr(PolicyGradient, "entropy")  # the torch engine spares the trainer this pass
        logged, direct, spec = step(tmp_path / "reported", tiny, 0.3)
    assert logged == pytest.approx(direct, abs=1e-5)
    monkeypatch.setattr(torch_engine, "Completion", lambda *fields: replace(Completion(*fields), entropies=()))
    assert step(tmp_path / "computed", tiny, 0.3)[0] == pytest.approx(direct, abs=1e-5)
    assert torch.equal(*(saved_weights(tmp_path / name, spec.history.final, tiny) for name in ("reported", "computed")))


def test_without_top_p_the_sampled_log_probs_estimate_it(tiny, tmp_path):
    logged, direct, _ = step(tmp_path, tiny, 1.0)
    assert logged == pytest.approx(direct, abs=0.15)


@pytest.mark.parametrize("algorithm", [{}, {"passes": 2}, {"kl_coef": 0.1, "kl_in": "reward"}])
def test_only_the_samples_that_no_other_pass_reads_cost_a_pass_for_it(tiny, algorithm):
    config = normalize(config_of({"model": tiny, "rollout.top_p": 0.5, "algorithm": {"group_size": 4} | algorithm}))
    runtime, plain = Runtime(tiny), AutoModelForCausalLM.from_pretrained(tiny)

    def update(measure):
        policy, reference = (Policy(load_model(runtime, "float32"), runtime, config.lora, 0).shard() for _ in range(2))
        (drawn, scores), read = fixed_batch(4), []
        policy.register_forward_pre_hook(lambda _, inputs: read.extend(inputs[1]))
        gradient = PolicyGradient(config, Learner(policy, config.train, 0.01), None, reference, lambda: None)
        return gradient.update(drawn[:12], scores[:12], [False] * 12, 1.0, 1.0, drawn if measure else ()), read

    (metrics, read), (_, needed), drawn = update(True), update(False), fixed_batch(4)[0]
    direct = torch.cat([plain_logprobs(plain, sample)[1] for sample in drawn]).mean().item()
    assert metrics["entropy"] == pytest.approx(direct, abs=1e-5)
    assert sorted(read) == sorted(needed + [sample.response for sample in drawn if sample.response not in needed])
