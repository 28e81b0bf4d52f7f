"""What a step keeps of its rollouts, and its figures for each level."""

from types import SimpleNamespace

import pytest

from curricle_datasets.problem import Grade, Problem
from curricle_trainers.rollout.manager import Rollout
from curricle_trainers.training.objective import StepResult
from curricle_trainers.training.observations import level_metrics, sample_groups

PROBLEMS = [Problem(f"problem {index}", "7", difficulty=index // 10) for index in range(120)]


def rollout(problem, text="text", reward=0.0, length=1):
    completion = SimpleNamespace(tokens=[0] * length, truncated=False)
    return Rollout(problem, completion, text, Grade(reward >= 1, True, reward))


def test_a_level_has_its_own_means_and_one_that_was_not_drawn_only_a_share():
    drawn = [rollout(10, reward=1, length=2), rollout(10, length=6), rollout(11, reward=0.5), rollout(11, length=3)]
    drawn += [rollout(30, reward=2, length=5)] * 2
    assert level_metrics(StepResult([10, 11, 30], [], {}, drawn), PROBLEMS, {3, 2, 1}) == {
        "batch_share/d01": 2 / 3,
        "batch_share/d02": 0,
        "batch_share/d03": 1 / 3,
        "reward/d01": 0.375,
        "accuracy/d01": 0.25,
        "response_length/d01": 3,
        "reward/d03": 2,
        "accuracy/d03": 1,
        "response_length/d03": 5,
    }


@pytest.mark.parametrize(("size", "count"), [(1, 8), (5, 6), (8, 4), (32, 1), (200, 1)])
def test_whole_groups_are_kept_within_the_bound(size, count):
    text = "begin" + "x" * 9000 + "end"
    groups = sample_groups([rollout(index, text) for index in range(20) for _ in range(size)], size, PROBLEMS, 0)
    assert [len(group["responses"]) for group in groups] == [size] * count
    texts = [response["completion"] for group in groups for response in group["responses"]]
    assert sum(map(len, texts)) <= 64_000 and max(map(len, texts)) <= 2000
    assert all(kept.startswith("begin") and "[...]" in kept and kept.endswith("end") for kept in texts)


def test_a_rare_level_is_kept_and_many_levels_take_turns():
    def levels(indices, step):
        drawn = [rollout(index) for index in indices for _ in range(8)]
        return [group["difficulty"] for group in sample_groups(drawn, 8, PROBLEMS, step)]

    assert levels([*range(10), 50], 0) == [0, 0, 0, 5]
    assert sorted(level for step in range(3) for level in levels(range(120), step)) == list(range(12))


def test_a_problem_that_is_drawn_twice_makes_two_groups():
    groups = sample_groups([rollout(3, text) for text in "abcd"], 2, PROBLEMS, 0)
    assert [(g["group"], [r["completion"] for r in g["responses"]]) for g in groups] == [
        (0, ["a", "b"]),
        (1, ["c", "d"]),
    ]
