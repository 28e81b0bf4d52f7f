"""What a plugin's reward is given and may return, through `curricle.score`."""

import json

import pytest

import curricle
from curricle import Grade, InputError

from tests.support.grading import graded_in_process

ROW = {"completion": "8*3", "answer": "24", "numbers": [8, 3], "problem": "Make 24", "response_length": 3}


@pytest.fixture
def score(tmp_path):
    """Scores rows with the reward `mine` of a plugin, in this process unless `isolate` is on."""

    def run(code, rows=(ROW,), isolate=False, **settings):
        (tmp_path / "plugin.py").write_text(f"import curricle\n{code}")
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        with graded_in_process([] if isolate else None):
            return curricle.score("mine", tmp_path / "rows.jsonl", plugins=[str(tmp_path / "plugin.py")], **settings)

    return run


def reward(result, parameters="", name="mine"):
    return f"@curricle.reward('{name}')\ndef _(completion, answer, truncated, {parameters}):\n    return {result}\n"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("1.0", Grade(True, True, 1.0)),
        ("0.5", Grade(False, True, 0.5)),
        ("False", Grade(False, True, 0.0)),
        ("numpy.True_", Grade(True, True, 1.0)),
        ("numpy.float32(0.25)", Grade(False, True, 0.25)),
        ("curricle.Grade(numpy.True_, None, numpy.int64(2))", Grade(True, False, 2)),
    ],
)
def test_a_number_or_a_grade_becomes_a_grade_of_plain_types(score, result, expected):
    (grade,) = score("import numpy\n" + reward(result))
    assert json.dumps(vars(grade)) == json.dumps(vars(expected))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        *((result, "finite number or a curricle.Grade") for result in ("None", "'1'", "[1]", "{}", "float('nan')")),
        ("curricle.Grade(0.5, True, 0.5)", "correct=0.5.*True or False"),
        ("curricle.Grade('no', True, 0.5)", "correct='no'"),
        ("curricle.Grade(True, 0.5, 0.5)", "format_ok=0.5"),
        ("curricle.Grade(True, True, None)", "reward is None"),
    ],
)
def test_anything_else_is_refused(score, result, message):
    with pytest.raises(InputError, match=f"the reward mine returned .*{message}"):
        score(reward(result))


def test_a_reward_gets_what_it_names_and_a_default_is_kept(score):
    code = reward("sum(numbers) + len(problem) / 10 + response_length * 100", "numbers, problem, *, response_length")
    assert score(code)[0].reward == 311.7
    assert score(reward("numbers + len(others)", "numbers=5, **others"))[0].reward == 5
    with pytest.raises(InputError, match=r"mine names 'target', and .*rows.jsonl has no such column.*numbers"):
        score(reward("1", "target"))


def test_a_wrapper_that_supplies_a_parameter_itself_is_not_given_it(score):
    code = """
import functools

def doubled(function):
    @functools.wraps(function)
    def wrapper(completion, answer, truncated):
        return function(completion, answer, truncated, 2)
    return wrapper

@curricle.reward("mine")
@doubled
def mine(completion, answer, truncated, factor):
    return factor
"""
    assert score(code)[0].reward == 2


def test_options_are_checked_and_typed(score):
    code = reward("scale * shift", "scale: float, shift: int = 1")
    assert score(code, options={"scale": "2", "shift": 3})[0].reward == 6
    with pytest.raises(InputError, match=r"grader_options\.scales: .*Did you mean 'scale'"):
        score(code, options={"scales": 2})
    with pytest.raises(InputError, match=r"grader_options\.scale: .*number"):
        score(code, options={"scale": "much"})


def test_rewards_add_up_by_weight_and_the_grader_gives_the_verdict(score):
    code = reward("curricle.Grade(False, True, 0.5, metrics={'steps': 1})")
    code += reward("curricle.Grade(True, False, bonus, metrics={'steps': 2})", "bonus=1", "brief")
    (grade,) = score(code, rewards={"brief": 0.25, "mine": 2}, options={"bonus": 8})
    metrics = {"steps": 1, "mine_score": 0.5, "brief_steps": 2, "brief_score": 8}
    assert grade == Grade(False, True, 3.0, metrics=metrics)
    with pytest.raises(InputError, match=r"dataset\.rewards: unknown grader 'brieff'"):
        score(code, rewards={"brieff": 1})


JUDGE = """
import asyncio, os, threading, time

loads = []

def load(size: int = 1):
    time.sleep(1.2)
    loads.append(size)
    return size

together, waiting = threading.Barrier(3), asyncio.Barrier(3)

@curricle.reward("mine", setup=load, concurrency=3)
def mine(completion, answer, truncated, loaded):
    if completion == "meet":
        together.wait()
    if completion == "hang":
        time.sleep(600)
    if completion == "crash":
        os._exit(1)
    return int(answer) * loaded * len(loads)

@curricle.reward("other")
async def other(completion, answer, truncated):
    if completion == "meet":
        await waiting.wait()
    return int(answer)
"""


@pytest.mark.slow
def test_a_judge_loads_once_has_calls_in_flight_and_one_bad_call_costs_no_other(score):
    texts = ["meet", "meet", "meet", "hang", "a", "crash", "b", "c"]
    rows = [{"completion": text, "answer": number} for number, text in enumerate(texts)]
    settings = {"options": {"size": 10}, "timeout": 1}
    met = score(JUDGE, rows[:3], isolate=True, rewards={"other": 1}, **settings)
    assert [grade.reward for grade in met] == [0, 11, 22] and not any(grade.timed_out for grade in met)
    grades = score(JUDGE, rows[3:], isolate=True, **settings)
    assert [None if grade.timed_out else grade.reward for grade in grades] == [None, 40, None, 60, 70]
