import pytest
from hypothesis import given
from hypothesis import strategies as st

from curricle_datasets.graders.base import GRADERS
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.trial.spec import SpecBuilder

from tests.support.lab import config_of

BASE = {"model": "org/model", "dataset": {"train_levels": "1-3", "train_size": 8}, "train.batch_size": 4}


def spec(*layers, share=True):
    return SpecBuilder().make(config_of(BASE, *layers), share)


@pytest.mark.parametrize(
    "change",
    [
        {"resources": {"workers": 2, "gpus": 2, "cpus": 8}},
        {"train": {"micro_batch_tokens": 7, "gradient_checkpointing": True, "precision": "bf16"}},
        {"checkpoint.every": 3, "label": "x", "rollout.engine": "vllm"},
        {"eval": {"every": 2, "benchmarks": ["gsm8k"], "max_tokens": 9}},
        {"dataset": {"eval_levels": "1-4", "eval_size": 3}},
        {"train.lr": 1e-6, "capo.switch": 0, "dataset.seed": 0},
        {"algorithm": {"lam": 0.9, "kl_estimator": "k2"}, "lora.alpha": 3, "capo.mask": "token"},
    ],
)
def test_what_does_not_decide_the_weights_is_not_in_the_id_or_the_states(change):
    assert (spec(change).id, spec(change).history) == (spec().id, spec().history)


CHANGES = [
    {"model": "org/other"},
    {"model.revision": "v2"},
    {"seed": 1},
    {"dataset.seed": 1},
    {"dataset.train_size": 12},
    {"dataset.filter.tokenizer": "org/model"},
    {"prompt.system": ""},
    {"curriculum": "up_to_diff"},
    {"curriculum": "static"},
    {"curriculum": "adarft"},
    {"curriculum": {"name": "adarft", "step_size": 5}},
    {"curriculum.repeats": 2},
    {"algorithm": "rloo"},
    {"algorithm.kl_coef": 0.1},
    {"capo.switch": 0.5},
    {"capo": {"switch": 0.5, "ramp": 0.25}},
    {"lora.rank": 2},
    {"train.lr": 2e-6},
    {"train.epochs": 1},
    {"train.schedule": "cosine"},
    {"train.warmup_steps": 2},
    {"rollout.top_p": 0.9},
    {"warm_start": "sft"},
    {"warm_start.train.lr": 1e-4},
]


def test_what_decides_the_weights_changes_the_id_and_the_final_state():
    specs = [spec(change) for change in [{}, *CHANGES]]
    assert len({r.id for r in specs}) == len({r.history.final for r in specs}) == len(specs)


def test_a_behaviour_version_changes_only_the_trials_that_use_it(monkeypatch):
    def ids():
        return [spec({"algorithm": name}).id for name in ("grpo", "rloo")]

    before = ids()
    monkeypatch.setitem(ALGORITHMS.versions, "rloo", 2)
    assert [a == b for a, b in zip(before, ids(), strict=True)] == [True, False]
    monkeypatch.setitem(GRADERS.versions, "mathgap", 3)
    assert ids()[0] != before[0]


def test_settings_without_effect_are_dropped():
    rl_only = {"capo.switch": 0.2, "algorithm.group_size": 2, "rollout.temperature": 0.5, "warm_start": "sft"}
    assert spec({"algorithm": "sft"}, rl_only).id == spec({"algorithm": "sft"}).id
    training = {"curriculum": "up_to_diff", "seed": 3, "train.lr": 1.0, "lora.rank": 2, "dataset.train_size": 99}
    assert spec({"algorithm": "zero_shot"}, rl_only, training).id == spec({"algorithm": "zero_shot"}).id


def test_a_warm_start_is_the_sft_trial_with_its_settings():
    own = {"train": {"lr": 1e-4, "batch_size": 2}, "lora": {"rank": 4}}
    assert spec({"warm_start": own}).history.origin == spec({"algorithm": "sft"}, own).history.final


def test_an_unshared_trial_keeps_its_id_and_has_states_of_its_own():
    alone, shared = spec(share=False), spec()
    assert alone.id == shared.id
    assert all(alone.history.state(step) != shared.history.state(step) for step in range(9))


schedules = st.fixed_dictionaries(
    {
        "curriculum": st.sampled_from(["standard", "single_diff_inc", "up_to_diff"]),
        "capo.switch_step": st.integers(0, 6),
        "capo.ramp": st.sampled_from([0, 0, 0.3]),
        "train.max_steps": st.sampled_from([8, 8, 12]),
        "train.warmup_steps": st.sampled_from([0, 0, 3]),
        "train.schedule": st.sampled_from(["constant", "constant", "cosine"]),
    }
)


@given(schedules, st.data())
def test_two_trials_share_a_state_only_after_the_same_steps(settings, data):
    key = data.draw(st.sampled_from(sorted(settings)))
    a, b = spec(settings), spec(settings, {key: data.draw(schedules)[key]})
    same = True
    for step in range(8):
        inputs = [(s.levels(step), s.lr_factor(step), s.negative_weight(step)) for s in (a.schedule, b.schedule)]
        same &= inputs[0] == inputs[1]
        assert same or a.history.state(step + 1) != b.history.state(step + 1)


@pytest.mark.parametrize(
    ("a", "b", "steps"),
    [
        ({"capo.switch": 0.25}, {"capo.switch": 0.75}, 2),
        ({}, {"capo.switch": 0.75}, 0),
        ({"curriculum": "single_diff_inc"}, {"curriculum": "up_to_diff"}, 2),
        ({"train.max_steps": 5}, {}, 5),
    ],
)
def test_trials_share_their_common_beginning(a, b, steps):
    first, second = spec(a).history, spec(b).history
    assert max(step for step in range(first.steps + 1) if first.state(step) == second.state(step)) == steps


def test_an_extension_keeps_the_steps_so_far_and_goes_on_in_the_last_phase_at_its_own_rate():
    settings = {"curriculum": "single_diff_inc", "capo.switch": 0.5, "train.schedule": "cosine"}
    short, longer = spec(settings), spec(settings, {"extend": [{"steps": 12, "lr": 5e-7}]})
    assert longer.history.state(8) == short.history.final and longer.id != short.id
    assert longer.eval_steps == [0, 8, 12] and longer.schedule.switch_step == 4
    assert {(longer.schedule.levels(step), longer.schedule.lr_factor(step)) for step in range(8, 12)} == {((3,), 0.5)}
