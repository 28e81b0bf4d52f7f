"""Ground truths that are more or less than one text: several answers, an object, or none."""

import functools
import json

import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.graders.grading import Grading
from curricle_datasets.graders.reward import Reward
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings

from tests.support.grading import graded_in_process


def graded(name, truth, completion):
    problem = Problem("?", GRADERS[name].gold(truth))
    with graded_in_process(), GraderSandbox() as sandbox:
        return Grading.of(name, DatasetSettings()).submit(sandbox, problem, completion, False, None).result()


def own(function):
    return Grader(Reward("own", function, 1.0), (0.0, 1.0), "{problem}", lambda problem: problem.answer)


@pytest.mark.parametrize(
    ("name", "truth", "wrong"),
    [
        ("math", ["\\frac{1}{3}", 0.33], "0.3"),
        ("mathgap", [12, "-12"], "21"),
        ("multiple_choice", ["b", "(J)"], "C"),
        ("knights_knaves", ["Ann is a knight", "Bo is a knave"], "Ann is a knave"),
    ],
)
def test_any_accepted_answer_is_right_and_sft_teaches_the_first(name, truth, wrong):
    grader = GRADERS[name]
    first, second, other = (grader.sft_target(Problem("?", grader.gold(one))) for one in (*truth, wrong))
    assert [graded(name, truth, text).correct for text in (first, second, other)] == [True, True, False]
    assert graded(name, truth, second).reward == grader.reward_range[1]
    assert grader.sft_target(Problem("?", grader.gold(truth))) == first


def test_a_list_of_one_answer_is_that_answer():
    assert GRADERS["math"].gold(["025", 25]) == "25"


@pytest.mark.parametrize(
    ("name", "truth", "reason"),
    [
        ("math", {"target": 10, "numbers": [2, 5]}, "an object with target, numbers"),
        ("math", None, "no answer"),
        ("math", [], "no answer"),
        ("math", ["1", None], "None is no answer"),
        ("math", [[1, 2]], "is no answer"),
        ("math", list(range(1001)), "over the limit"),
        ("math", "The treaty was signed because both sides were tired", "prose"),
        ("gui", [{"gt_action": "enter"}, {"gt_action": "complete"}], "one right action"),
        ("mathgap", ["1", "x"], "not an integer"),
        ("multiple_choice", "iron", "needs a letter"),
        ("countdown", {"target": 10}, "whole `numbers`"),
        ("countdown", {"target": 2.5, "numbers": [5, 2]}, "whole `target`"),
    ],
)
def test_a_grader_says_why_a_gold_does_not_fit(name, truth, reason):
    assert reason in GRADERS[name].misfit(truth)


def test_golds_that_fit_have_no_reason():
    assert (
        GRADERS["math"].misfit("\\begin{pmatrix} \\sin x \\\\ \\cos x \\end{pmatrix} \\text{ for all of them}") is None
    )
    assert GRADERS["none"].misfit(None) is None


def test_countdown_takes_a_target_and_numbers():
    truth = {"target": 24, "nums": [3, 3, 8, 8]}
    assert graded("countdown", truth, "</think><answer>8 / (3 - 8 / 3)</answer>").correct
    assert not graded("countdown", truth, "</think><answer>8 * 3</answer>").correct
    assert not graded("countdown", truth, "I give up. 24").correct
    countdown = GRADERS["countdown"]
    assert graded("countdown", truth, countdown.sft_target(Problem("?", countdown.gold(truth)))).correct
    with pytest.raises(InputError, match="none was found"):
        countdown.sft_target(Problem("?", countdown.gold({"target": 99, "numbers": [1, 2]})))


def test_a_reward_gets_a_list_or_an_object_whole():
    def as_list(completion, answer, truncated):
        return answer == [3, 1, 3]

    def as_dict(completion, answer: dict[str, int], truncated):
        return answer == {"low": 1, "high": 2}

    def as_json(completion, answer, truncated):
        return json.loads(answer) == {"low": 1, "high": 2}

    for function, truth in (as_list, [3, 1, 3]), (as_dict, {"low": 1, "high": 2}), (as_json, {"low": 1, "high": 2}):
        grader = own(function)
        assert grader.grade("", grader.gold(truth), False).correct


def test_a_reward_needs_an_answer_only_if_it_reads_one():
    def ignores(completion, answer, truncated):
        return len(completion) < 5

    def in_closure(completion, gold, truncated):
        return any(word == gold for word in completion.split())

    @functools.wraps(in_closure)
    def wrapped(*arguments, **named):
        return in_closure(*arguments, **named)

    for function in ignores, lambda completion, answer=None, truncated=False: not answer:
        assert own(function).grade("hi", own(function).gold(None), False).correct
    for function in in_closure, wrapped, lambda completion, answer, truncated: completion == answer:
        assert "no answer" in own(function).misfit(None)
        assert own(function).grade("hi", "hi", False).correct


def test_the_grader_none_teaches_the_text_as_it_is_and_gives_no_verdict():
    assert GRADERS["none"].sft_target(Problem("Hello", "", "Hi there")) == "Hi there"
    with pytest.raises(InputError, match="no reward or verdict"):
        graded("none", None, "Hi")
