"""Curricula that weigh levels or problems: their published numbers, their draws, and their names in ids."""

from collections import Counter

import numpy as np
import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.problem import Problem
from curricle_trainers.curricula.base import CURRICULA, Feedback, SamplerInputs
from curricle_trainers.curricula.weighted import probabilities
from curricle_trainers.trial.schedule import Schedule

from tests.support.lab import METHOD_PLUGIN, config_of, toy_spec


def sampler_of(name, levels, batch_size=4, **options):
    load_plugins([METHOD_PLUGIN])
    problems = [Problem(f"{level}.{i}", "", difficulty=level) for level in levels for i in range(4)]
    curriculum = {"name": name, "options": options}
    settings = {"train": {"max_steps": 100, "batch_size": batch_size}, "dataset.train_size": 10**6}
    config, spec = config_of({"model": "m", "curriculum": curriculum}, settings), CURRICULA[name]
    inputs = SamplerInputs(problems, Schedule.of(config, dict.fromkeys(levels, 4)), config.curriculum, 0)
    return spec.sampler(inputs, **({} if spec.rule else options))


def observe(sampler, right):
    """`right` holds how many of 8 responses were right, by the problem's index."""
    correct = np.array([np.arange(8) < count for count in right.values()])
    sampler.observe(Feedback(0, list(right), [sampler.inputs.problems[i] for i in right], 1.0 * correct, correct))


@pytest.mark.parametrize(
    ("name", "step", "expected"),
    [
        ("cosine", 0, [0.4, 0.3, 0.2, 0.1]),
        ("cosine", 25, [0.3561, 0.2854, 0.2146, 0.1439]),
        ("cosine", 50, [0.25] * 4),
        ("cosine", 300, [0.1, 0.2, 0.3, 0.4]),
        ("gaussian", 0, [0.6283, 0.1715, 0.1002, 0.1]),
        ("gaussian", 25, [0.1054, 0.3946, 0.3946, 0.1054]),
        ("gaussian", 50, [0.1001, 0.1383, 0.5604, 0.2012]),
    ],
)
def test_e2hs_schedules_are_those_of_its_code(name, step, expected):
    assert list(sampler_of(name, (2, 3, 5, 9)).weights(step).values()) == pytest.approx(expected, abs=5e-5)


def test_a_narrow_gaussian_with_no_floor_still_has_weights():
    assert list(sampler_of("gaussian", (1, 2), sigma=1e-4, min_prob=0).weights(1).values()) == [1, 0]


def test_the_bandit_follows_secs_code_in_which_an_undrawn_level_decays():
    sampler = sampler_of("bandit", (1, 2, 3))
    observe(sampler, {0: 4, 4: 1, 8: 0})
    assert list(sampler.weights(1).values()) == pytest.approx([0.4032, 0.3442, 0.2526], abs=5e-5)
    observe(sampler, {4: 4, 8: 2})
    assert list(sampler.weights(2).values()) == pytest.approx([0.2731, 0.4028, 0.3241], abs=5e-5)


def test_pass_rate_weighs_a_problem_by_its_latest_group():
    sampler = sampler_of("pass_rate", (1, 2), batch_size=56_000)
    observe(sampler, {0: 4, 1: 0})
    observe(sampler, {0: 2, 1: 3, 2: 6, 3: 7, 4: 8})
    drawn = np.bincount(sampler.batch(0))
    assert (drawn / 10_000).tolist() == pytest.approx([0.2, 1, 1, 0.2, 0.2, 1, 1, 1], abs=0.03)


def test_levels_are_drawn_by_weight_and_each_goes_through_all_its_problems():
    sampler = sampler_of("skewed", (1, 3), batch_size=4000, power=1)
    assert set(sampler.batch(0)) == {0, 1, 2, 3}
    counts = Counter(sampler.batch(99))
    easy, hard = ([counts[i] for i in range(start, start + 4)] for start in (0, 4))
    assert sum(hard) / 4000 == pytest.approx(0.75, abs=0.03) and max(easy) - min(easy) <= 1


def test_a_plugin_may_follow_the_step():
    sampler = sampler_of("halves", (1, 2, 3))
    assert [sampler.weights(step) for step in (49, 50)] == [{1: 1}, {3: 1}]


@pytest.mark.parametrize("name", ["standard", "gaussian", "pass_rate"])
def test_a_further_round_draws_other_problems(name):
    sampler = sampler_of(name, range(1, 20))
    assert sampler.batch(0) != sampler.batch(0, 1)


def test_repeats_are_weights():
    assert probabilities([2, 1, 1, 1], (1, 2, 3), "it") == {1: 0.75, 2: 0.25}


@pytest.mark.parametrize("choice", [None, 3, [], {1: 0}, {1: -1, 2: 2}, {1: float("nan")}, {1: "x"}, [7], "12"])
def test_a_choice_that_cannot_be_drawn_from_is_refused(choice):
    with pytest.raises(InputError, match="curriculum mine"):
        probabilities(choice, (1, 2), "curriculum mine")


def spec_of(name, steps=6, **options):
    return toy_spec("m", {"curriculum": {"name": name, "options": options}, "train.max_steps": steps}, [METHOD_PLUGIN])


@pytest.mark.parametrize(
    ("name", "option", "default"), [("gaussian", "sigma", 0.5), ("skewed", "power", 1), ("forgetful", "decay", 0.5)]
)
def test_an_option_is_in_the_id_unless_it_is_the_default(name, option, default):
    plain, written, other = spec_of(name), spec_of(name, **{option: default}), spec_of(name, **{option: 2})
    assert (plain.id, plain.history) == (written.id, written.history)
    assert plain.id != other.id and plain.history.final != other.history.final
    with pytest.raises(InputError, match=f"no such option. Did you mean '{option}'"):
        spec_of(name, **{option[:-1]: 1})


@pytest.mark.parametrize(("name", "shared"), [("bandit", True), ("cosine", False), ("halves", False)])
def test_runs_of_two_lengths_share_steps_unless_the_curriculum_reads_the_length(name, shared):
    assert (spec_of(name, 6).history.state(2) == spec_of(name, 8).history.state(2)) == shared


def test_a_weighted_rule_shares_the_phases_in_which_it_is_even():
    skewed, even = spec_of("skewed").history, spec_of("up_to_diff").history
    assert skewed.state(2) == even.state(2) and skewed.state(3) != even.state(3)
