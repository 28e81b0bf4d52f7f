"""A ground truth may be a list, an object or absent, and a grader must fit it."""

import json

import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.golds import accepted

PUZZLE = {"target": 6, "numbers": [2, 3]}
REWARDS = """
import curricle

@curricle.reward("reads")
def reads(completion, answer, truncated):
    return answer in completion

@curricle.reward("brief")
def brief(completion, answer, truncated):
    return len(completion) < 9
"""


def verl(truth):
    return [{"prompt": [{"role": "user", "content": "Well?"}], "reward_model": {"ground_truth": truth}}]


@pytest.mark.parametrize("truth", [["1/2", "0.5"], '["1/2", "0.5"]', {"target": ["1/2", "0.5"]}])
def test_a_list_holds_accepted_answers(read, truth):
    found, (problem,) = read(verl(truth))
    assert (found.grader, accepted(problem.answer)) == ("math", ["1/2", "0.5"])


def test_a_list_of_one_is_that_answer_and_an_interval_is_no_list(read):
    assert [read(verl(truth))[1][0].answer for truth in (["6"], "[1, 2]")] == ["6", "[1, 2]"]


def test_a_puzzle_is_refused_by_default_and_passed_on_whole_to_a_reward(read, plugin):
    with pytest.raises(InputError, match=r"line 1: the ground truth is an object with target, numbers.*countdown"):
        read(verl(PUZZLE))
    with pytest.raises(InputError, match="line 1: the answer is an object"):
        read(verl(PUZZLE), grader="math")
    plugin(REWARDS)
    for records, grader in (
        (verl(PUZZLE), "reads"),
        (verl(PUZZLE), "countdown"),
        ([{"question": "?", "answer": PUZZLE}], "reads"),
    ):
        assert json.loads(read(records, grader=grader)[1][0].answer) == PUZZLE


def test_a_target_beside_its_question_and_solution_is_the_answer(read):
    (problem,) = read(verl({"question": "Well?", "solution": "Add.", "target": "6"}))[1]
    assert (problem.answer, problem.trace) == ("6", "Add.")


def test_only_a_reward_that_reads_no_answer_goes_without(read, plugin):
    plugin(REWARDS)
    assert read([{"prompt": "A poem?"}], grader="brief")[1][0].answer == ""
    for settings in {"grader": "reads"}, {"grader": "math"}, {"grader": "brief", "rewards": {"reads": 1}}, {}:
        with pytest.raises(InputError, match=r"dataset.columns.answer: d has no column named 'answer'"):
            read([{"prompt": "A poem?"}], **settings)


def test_the_answer_is_the_box_of_a_solution_where_all_have_one(read):
    boxed, plain = ({"problem": "Half?", "solution": text} for text in ("It is \\boxed{1/2}.", "A half."))
    found, (problem,) = read([boxed])
    assert (found.grader, problem.answer) == ("math", "1/2")
    assert read([boxed, plain])[0].grader == read([boxed], columns={"answer": "none"})[0].grader == "none"
    with pytest.raises(InputError, match="line 2: its solution has no"):
        read([boxed, plain], grader="math")


def test_prose_is_refused_by_math_and_taught_as_it_is_without_a_grader(read):
    prose = {"question": "Why?", "answer": "Because the sky scatters short waves more than long ones."}
    with pytest.raises(InputError, match=r"dataset.grader: math does not fit d.*is prose"):
        read([prose], grader="math")
    assert "1 of the 3 rows" in read([prose, *[prose | {"answer": "2"}] * 2], grader="math")[0].warnings[0]
    with pytest.raises(InputError, match="none is for SFT"):
        read([prose])
    assert read([prose], grader="none")[1][0].completion == prose["answer"]


def test_a_template_gets_any_column_but_those_that_give_the_answer_away(read):
    record = {"question": "Who?", "Passage": "Zoe did.", "tags": ["a", "b"], "hint": None, "answer": 1, "trace": "Hm."}
    assert "not shown the column 'passage'" in read([record])[0].warnings[0]
    found, (problem,) = read([record], shown=["tags", "passage", "hint", "answer", "trace", "problem", "x"])
    assert (problem.shown, found.warnings) == ((("hint", ""), ("passage", "Zoe did."), ("tags", "a\nb")), ())
