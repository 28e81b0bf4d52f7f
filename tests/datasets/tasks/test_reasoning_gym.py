"""reasoning-gym's tasks are used only where they are safe and repeatable, and earn only full credit."""

import json
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import pytest

from curricle_datasets.catalog import open_dataset, sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.gym_catalog import ACCEPTED, REFUSED, library
from curricle_datasets.problem import Grade
from curricle_datasets.settings import DatasetSettings

from tests.conftest import ROOT

GRADER = GRADERS["reasoning_gym"]
needs_library = pytest.mark.skipif(not find_spec("reasoning_gym"), reason="needs the extra reasoning-gym")


def dataset(task, **settings):
    return open_dataset(DatasetSettings(name="reasoning_gym", options={"task": task}, **settings))


def gold(task, answer, **extra):
    return json.dumps({"task": task, "answer": answer, "metadata": extra})


def passes(text, answer):
    return GRADER.grade(f"</think><answer>{text}</answer>", answer, False).correct


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("puzzle24", "executes the model's text"),
        ("countdown", "dataset.name: countdown"),
        ("word_ladder", "differ between processes"),
        ("game_of_life_halting", "full credit to some wrong answers"),
        ("acre", "no curriculum"),
        ("chain_summ", "Did you mean 'chain_sum'"),
    ],
)
def test_a_refused_task_neither_trains_nor_grades(task, reason):
    with pytest.raises(InputError, match=f"dataset.options.task: .*{reason}"):
        dataset(task)
    with pytest.raises(InputError, match=reason):
        passes("1", gold(task, "1"))


def test_no_task_is_both_accepted_and_refused():
    assert not set(ACCEPTED) & set(" ".join(REFUSED.values()).split())


@pytest.mark.parametrize(
    ("task", "key", "level", "levels"),
    [("count_bits", "train_levels", 4, "0-3"), ("modulo_grid", "eval_levels", 1, "0,2-5")],
)
def test_a_saturated_or_invalid_level_is_refused_with_those_that_exist(task, key, level, levels):
    with pytest.raises(InputError, match=f"dataset.{key}: .*{task} has no level {level}. It has {levels};"):
        dataset(task, **{key: level})


def test_the_task_must_be_named():
    with pytest.raises(InputError, match=r"dataset\.options\.task: the task reasoning_gym needs a value"):
        open_dataset(DatasetSettings(name="reasoning_gym"))


@pytest.mark.parametrize(("installed", "found"), [(None, "it is not installed"), ("0.1.26", "0.1.26 is installed")])
def test_an_absent_or_unchecked_library_is_refused_with_the_remedy(installed, found, monkeypatch):
    def version(name):
        if installed is None:
            raise metadata.PackageNotFoundError(name)
        return installed

    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(InputError, match=f"{found}.*pip install reasoning-gym==0.1.25"):
        library.__wrapped__()


def test_only_the_last_closed_answer_counts_and_only_when_it_is_wholly_right():
    answer = gold("gcd", "12")
    assert GRADER.grade("So.</think><answer> 12\n</answer>", answer, False) == Grade(True, True, 1)
    assert GRADER.grade("<answer>3</answer></think><answer>12</answer>", answer, False) == Grade(True, False, 1)
    for completion in ("12", "</think>12</answer>", "<answer>12", "<answer>12</answer><answer>3</answer>"):
        assert GRADER.grade(completion, answer, False) == Grade(False, False, 0)
    assert not any(passes(text, answer) for text in ("", "112", "12 or 3", "1 2"))
    assert passes("SON", gold("family_relationships", "son")) and not passes("#a", gold("ab", "#A"))


@pytest.mark.parametrize("answer", ["12", "{", '{"task": "gcd"}', gold("graph_color", "{}")])
def test_a_gold_answer_that_lacks_something_is_refused(answer):
    with pytest.raises(InputError, match="needs"):
        GRADER.clean_gold(answer)


@needs_library
def test_another_right_answer_passes_by_the_gold_string_alone():
    puzzle = {"vertices": [0, 1], "edges": [[0, 1]], "color_options": [1, 2]}
    answer = gold("graph_color", '{"0": 1, "1": 2}', puzzle=puzzle)
    assert passes('{"0": 2, "1": 1}', answer)
    assert not any(passes(text, answer) for text in ('{"0": 1, "1": 1}', '{"0": 1}', '{"0": 1, "1": 3}'))


@needs_library
def test_levels_do_not_mix_and_neighbouring_seeds_share_no_problem():
    first, second = (sample_problems("reasoning_gym", 4, 20, seed, {"task": "chain_sum"}) for seed in (0, 1))
    assert not {problem.problem for problem in first} & {problem.problem for problem in second}
    assert min(problem.problem.count(" + ") + problem.problem.count(" - ") for problem in first + second) >= 5
    assert all(GRADER.grade(GRADER.target(problem), problem.answer, False).reward == 1 for problem in first)


@needs_library
def test_a_generator_that_prints_is_silenced(capsys):
    assert dataset("bf", train_levels=0, train_size=1).train() and capsys.readouterr().out == ""


@needs_library
@pytest.mark.slow
def test_some_tasks_of_each_kind_pass_the_whole_check():
    tasks = ["bitwise_arithmetic", "cryptarithm", "group_anagrams", "prime_factorization", "word_sorting", "gcd"]
    command = [sys.executable, ROOT / "benchmarks" / "reasoning_gym_tasks.py", "3", *tasks]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.endswith(": 0 faults\n"), result.stdout + result.stderr
