import math
from collections import Counter

import numpy as np
import pytest

from curricle_datasets.problem import Problem
from curricle_trainers.curricula.base import CURRICULA, Feedback, SamplerInputs
from curricle_trainers.trial.schedule import Schedule

from tests.support.lab import config_of

BASE = {"model": "m", "dataset.train_size": 12, "train.batch_size": 6}


def sampler_of(settings, sizes=None, rates=None):
    sizes = sizes or {2: 12, 3: 12, 5: 12}
    problems = [Problem(f"{level}.{i}", "", difficulty=level) for level, size in sizes.items() for i in range(size)]
    config = config_of(BASE, settings)
    schedule = Schedule.of(config, sizes)
    inputs = SamplerInputs(problems, schedule, config.curriculum, config.seed, bool(config.train.epochs), rates)
    return CURRICULA[config.curriculum.name].sampler(inputs), schedule, problems


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        ("standard", [{2, 3, 5}] * 4),
        ("single_diff_inc", [{2}, {3}, {5}, {5}]),
        ("single_diff_dec", [{5}, {3}, {2}, {2}]),
        ("up_to_diff", [{2}, {2, 3}, {2, 3, 5}, {2, 3, 5}]),
        ("down_to_diff", [{5}, {3, 5}, {2, 3, 5}, {2, 3, 5}]),
    ],
)
@pytest.mark.parametrize(
    ("settings", "length"), [({"curriculum.epochs_per_phase": 2}, 4), ({"train.max_steps": 12}, 3)]
)
def test_each_curriculum_visits_exactly_its_levels_evenly(name, phases, settings, length):
    sampler, schedule, problems = sampler_of({"curriculum": name} | settings)
    visited = [Counter(problems[i].difficulty for i in sampler.batch(step)) for step in range(schedule.steps)]
    assert visited == [dict.fromkeys(levels, 6 // len(levels)) for levels in phases for _ in range(length)]


def test_an_epoch_has_train_size_different_problems_and_may_end_in_a_short_batch():
    sampler, schedule, _ = sampler_of({"train.batch_size": 5})
    batches = [sampler.batch(step) for step in range(6)]
    assert [len(batch) for batch in batches] == [5, 5, 2] * 2 and schedule.steps == 12
    first, second = ({i for batch in part for i in batch} for part in (batches[:3], batches[3:]))
    assert len(first) == len(second) == 12 and first != second


def test_a_batch_follows_the_seed_epoch_and_levels_and_not_the_curriculums_name_or_the_runs_length():
    def batch(settings, step):
        return sampler_of(settings)[0].batch(step)

    assert batch({"curriculum": "up_to_diff"}, 1) == batch({"curriculum": "single_diff_inc"}, 1)
    assert batch({"curriculum": "up_to_diff"}, 7) == batch({"train.max_steps": 99}, 7) != batch({"seed": 1}, 7)


def test_epochs_are_passes_over_all_rows_of_uneven_levels():
    sampler, schedule, _ = sampler_of({"train.epochs": 2}, {1: 3, 2: 13})
    seen = [i for step in range(schedule.steps) for i in sampler.batch(step)]
    assert sorted(seen[:16]) == sorted(seen[16:]) == list(range(16)) and seen[:16] != seen[16:]


def test_the_static_curriculum_goes_easiest_first_and_breaks_ties_by_seed():
    rates = [0.0, 1.0, 0.5] * 4

    def order(seed):
        sampler, _, _ = sampler_of({"curriculum": "static", "train.epochs": 1, "seed": seed}, {0: 12}, rates)
        return sampler.batch(0) + sampler.batch(1)

    assert [rates[i] for i in order(0)] == [1.0] * 4 + [0.5] * 4 + [0.0] * 4 and order(0) != order(1)


def test_adarft_takes_the_problems_nearest_a_target_that_follows_the_reward():
    sampler, _, _ = sampler_of(
        {"curriculum": "adarft", "train.batch_size": 3}, {0: 11}, [1 - i / 10 for i in range(11)]
    )

    def observe(reward):
        sampler.observe(Feedback(0, [0], [], np.array([[reward]]), np.array([[bool(reward)]])))

    assert sampler.batch(0) == [0, 1, 2]
    observe(1.0)
    assert sampler.target == pytest.approx(50 * math.tanh(1)) and sampler.batch(1) == [4, 3, 5]
    observe(0.0)
    observe(0.0)
    assert sampler.target == 0


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({}, [1, 1, 1, 1, 1]),
        ({"schedule": "linear", "warmup_steps": 1}, [1, 1, 0.75, 0.5, 0.25]),
        ({"schedule": "cosine", "warmup_steps": 2, "min_lr_ratio": 0.2}, [0.5, 1, 1, 0.8, 0.4]),
    ],
)
def test_learning_rate_schedules(settings, factors):
    schedule = sampler_of({"train": settings | {"max_steps": 5}})[1]
    assert [schedule.lr_factor(step) for step in range(5)] == pytest.approx(factors)
