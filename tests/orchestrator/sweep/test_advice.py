"""Errors teach the right form, and what they advise is then accepted."""

import re
import shlex

import pytest

import curricle
from curricle import InputError
from curricle.cli import main
from curricle.sweep.dialects import TERMS
from curricle.sweep.keys import LEAVES
from curricle_datasets.core.errors import suggest

SWEEP = {"base": {"model": "org/small", "train": {"batch_size": 4}}, "grid": {"algorithm": ["grpo"]}}


def refusal(*overrides, sweep=SWEEP):
    with pytest.raises(InputError) as caught:
        curricle.plan(sweep, overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    ("override", "form", "trials"),
    [
        ("grid.seed=0,1,2", "[0, 1, 2]", 3),
        ("grid.seed=range(0,3)", "[0, 1, 2]", 3),
        ("grid.seed=range(2, 9, 4)", "[2, 6]", 2),
        ("grid.algorithm=choice(grpo, ppo)", "[grpo, ppo]", 2),
        ("grid.algorithm={values: [rloo, ppo]}", "[rloo, ppo]", 2),
        ("grid.train.lr={values: [1e-6, 1e-5]}", "[1.0e-06, 1.0e-05]", 2),
        ("grid.train.lr={value: 0.5}", "[0.5]", 1),
        ("grid.capo.switch=0,20%", "[0, 20%]", 2),
        ("grid.model=org/a,org/b", "[org/a, org/b]", 2),
    ],
)
def test_several_values_in_another_tools_form_are_shown_as_a_list_that_works(override, form, trials):
    assert refusal(override).endswith(form)
    assert len(curricle.plan(SWEEP, [f"{override.partition('=')[0]}={form}"]).trials) == trials


@pytest.mark.parametrize(
    "override",
    ["seed=0,1", "seed=3", "algorithm=ppo", "train.lr=[1e-5, 1e-4]", "eval.every=2", "dataset.train_levels=1,2"],
)
def test_an_override_without_its_place_is_given_one_that_works(override):
    (advised,) = shlex.split(refusal(override).partition("write ")[2])
    assert curricle.plan(SWEEP, [advised]).trials != curricle.plan(SWEEP).trials


def test_what_cannot_be_an_axis_is_not_advised_as_one():
    assert "under `grid`, seed: [0, 1]" in refusal("base.seed=0,1")
    assert "grid" not in refusal("base.eval.temperature=[0, 1]")
    assert "grid" not in refusal("base.train.lr=[-1, 2]")
    advice = refusal("base.dataset.train_size=8", sweep="curriculum_limits")
    assert "the values of the axis `dataset`" in advice and "grid.dataset.train_size" not in advice


def test_hydras_plus_is_accepted_and_its_tilde_explained():
    assert {trial.config["lora"]["rank"] for trial in curricle.plan(SWEEP, ["+base.lora.rank=8"]).trials} == {8}
    assert "base.lora=null" in refusal("~base.lora")
    assert "search: {trials: 8" in refusal("grid.train.lr={min: 1e-6, max: 1e-4}")


def test_one_value_that_looks_like_several_is_warned_of(capsys):
    assert len(curricle.plan(SWEEP, ["grid.dataset.train_levels=1,2"]).trials) == 1
    assert not capsys.readouterr().err
    curricle.plan(SWEEP, ["base.lora.rank=2", "grid.lora.targets=q_proj,v_proj"])
    assert "[q_proj, v_proj]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("addition", "override", "message"),
    [
        ({}, "actor_rollout_ref.actor.optim.lr=1e-6", "verl calls that is base.train.lr"),
        ({}, "base.algorithm.adv_estimator=gae", "algorithm.name here. verl's `gae` is `ppo`"),
        ({}, "base.train.learning_rate=1e-6", "TRL calls that is base.train.lr"),
        ({}, "base.dataset.split=train", "owner/name:config:split@revision"),
        ({}, "base.lora.r=8", "base.lora.rank"),
        ({}, "custom_reward_function.path=r.py", "listed in `plugins`"),
        ({}, "base.dataset.grader=compute_score", "@curricle.reward"),
        ({}, "base.algorithm.kl_estimator=low_var_kl", "are k1, k2 and k3"),
        ({}, "base.lr=1e-6", "Did you mean 'train.lr'?"),
        ({}, "base.train.optimizer=sgd", "The keys of train are lr, batch_size"),
        ({"data": {"train_batch_size": 8}}, "name=x", "verl calls that is base.train.batch_size"),
        ({"parameters": {"lr": {"values": [1]}}}, "name=x", "W&B's `parameters` is `grid`"),
        ({"seed": 3}, "name=x", "Settings go under `base`"),
    ],
)
def test_another_tools_key_is_translated(addition, override, message):
    assert message in refusal(override, sweep=SWEEP | addition)


def test_every_translation_is_to_a_setting():
    assert {term.ours for term in TERMS} - {"dataset.columns.problem"} <= LEAVES.keys()


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--multirun", "grid.seed=[0,1,2]"), ("--lr=3e-6", "base.train.lr="), ("--num_generations", "group_size")],
)
def test_a_setting_given_as_a_flag_is_explained(flag, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["plan", "quickstart", flag])
    assert advice in capsys.readouterr().err


@pytest.mark.parametrize("word", ["dpo2x", "train.optimizer", "train.foo", "", "x" * 100_000])
def test_nothing_is_suggested_for_a_word_that_is_near_nothing(word):
    assert suggest(word, [*LEAVES, "grpo", "ppo", "sft"]) == ""


def test_an_unknown_name_lists_the_known_ones():
    assert re.search(r"unknown algorithm 'kto'\. Known: .*grpo", refusal("grid.algorithm=[kto]"))


METHODS = {"GRPO": None, "GRPO + CAPO": {"capo.switch": 0.2}, "SFT": {"algorithm": "sft", "train": {"lr": 1e-4}}}


def test_named_methods_are_the_trials_that_their_settings_give():
    named = curricle.plan(SWEEP | {"grid": {"label": METHODS, "seed": range(2)}}).trials
    assert [trial.name for trial in named[:3]] == ["label=GRPO seed=0", "label=GRPO seed=1", "label=GRPO + CAPO seed=0"]
    plain = [curricle.plan(SWEEP | {"grid": (own or {}) | {"seed": [0, 1]}}).trials for own in METHODS.values()]
    assert [trial.id for trial in named] == [trial.id for trials in plain for trial in trials]


def test_two_methods_that_are_one_are_refused():
    sweep = SWEEP | {"grid": {"label": {"A": {}, "B": {"capo.switch": 0}}}}
    assert "the methods A and B train the same weights" in refusal(sweep=sweep)
    assert "grid.label.A: unknown key 'train.lrr'" in refusal(
        sweep=SWEEP | {"grid": {"label": {"A": {"train.lrr": 1}}}}
    )
