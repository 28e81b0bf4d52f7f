"""A grader that mostly times out fails its job, and a hard problem does not."""

from concurrent.futures import Future

import pytest

from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Grade
from curricle_trainers.rollout.timeouts import Timeouts
from curricle_trainers.runtime import TrainingError

from tests.support.lab import series, toy_spec, train


def grade(timed_out):
    return Grade(False, False, 0, timed_out=timed_out)


@pytest.fixture
def hanging(monkeypatch):
    """Has the answers time out whose numbers, in order of submission, pass a test."""

    def install(test):
        def submit(*_):
            submitted.append(Future())
            submitted[-1].set_result(grade(test(len(submitted))))
            return submitted[-1]

        submitted = []
        monkeypatch.setattr(GraderSandbox, "submit", submit)

    return install


@pytest.mark.parametrize("algorithm", ["grpo", "zero_shot"])
def test_training_and_evaluation_fail_and_store_nothing(tmp_path, tiny, hanging, algorithm):
    hanging(lambda number: number != 2)
    with pytest.raises(TrainingError, match=r"grader letters timed out or crashed on \d+ of \d+ answers"):
        train(tmp_path, toy_spec(tiny, {"algorithm": algorithm}), evaluate=algorithm == "zero_shot")
    assert not list(tmp_path.rglob("*.json"))


def test_a_tiny_batch_survives_one_problem_whose_every_answer_is_hard(tmp_path, tiny, hanging):
    hanging(lambda number: number <= 4)
    spec = toy_spec(tiny, {"train": {"batch_size": 1, "max_steps": 3}})
    train(tmp_path, spec)
    assert series(tmp_path, spec, "grader_timeouts") == [4, 0, 0]


def test_tiny_batches_add_up(tmp_path, tiny, hanging):
    hanging(lambda number: True)
    with pytest.raises(TrainingError, match="8 of 8"):
        train(tmp_path, toy_spec(tiny, {"train": {"batch_size": 1, "max_steps": 3}}))


def test_a_large_batch_is_given_up_early_and_a_long_good_start_does_not_hide_it():
    timeouts = Timeouts("mine")
    for problem in range(1000):
        timeouts.add(problem, grade(problem % 3 == 0))
    timeouts.end_batch()
    with pytest.raises(TrainingError, match="8 of 8"):
        for problem in range(1000):
            timeouts.add(problem, grade(True))
