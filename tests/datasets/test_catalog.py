import subprocess
import sys

import pytest

from curricle_datasets.catalog import grader_of, sample_problems
from curricle_datasets.core.errors import InputError

DIGITS = """
from curricle_datasets.dataset import TASKS
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.problem import Problem

def digit(level, rng, count: int = 60):
    n = rng.randrange(count)
    return Problem(f"Say {n}.", n)

TASKS.add("digit", GeneratedTask(generate=digit), "v")
TASKS.add("shared_digit", GeneratedTask(generate=digit, disjoint=False), "v")
"""


def texts(problems):
    return [problem.problem for problem in problems]


def test_planning_imports_no_large_library():
    script = """
import sys
from curricle_datasets import catalog, settings
from curricle_datasets.graders import sandbox
catalog.open_dataset(settings.DatasetSettings(name="math")).train_identity()
catalog.open_benchmark(settings.BenchmarkSettings(name="aime24")).identity()
print(*{"torch", "transformers", "sympy", "math_verify", "pandas", "datasets", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    ("task", "train", "last_evaluated", "size"),
    [
        ("linear_depth", (1, 5), 18, 4096),
        ("part_whole", (2, 10), 19, 4096),
        ("knights_knaves", (3, 6), 10, 1024),
    ],
)
def test_default_levels_and_sizes_are_the_papers(dataset, task, train, last_evaluated, size):
    data = dataset(task)
    assert data.train_sizes == dict.fromkeys(range(train[0], train[1] + 1), size)
    assert data.eval_levels == tuple(range(train[0], last_evaluated + 1))
    assert data.has_traces and not data.has_ratings


def test_a_larger_set_extends_a_smaller_whatever_the_other_levels(dataset):
    small = dataset("linear_depth", train_levels=3, train_size=5).train()
    large = dataset("linear_depth", train_levels="2-3", train_size=9).train()
    assert large[9:14] == small == sample_problems("linear_depth", 3, 5, 0, {})
    assert small != sample_problems("linear_depth", 3, 5, 1, {})


def test_evaluation_settings_change_neither_training_nor_its_identity(dataset):
    a, b = (
        dataset("part_whole", train_size=3),
        dataset("part_whole", train_size=3, eval_levels=7, eval_size=2),
    )
    assert (a.train(), a.train_identity()) == (b.train(), b.train_identity())
    assert a.eval_identity() != b.eval_identity()


def test_identity_ignores_defaults_spelled_out_and_follows_whatever_decides_the_rows(dataset):
    plain = dataset("part_whole").train_identity()
    defaults = {
        "train_levels": "2-10",
        "train_size": 4096,
        "options": {"trace": "one_step"},
        "grader": "MathGAP",
    }
    assert dataset("PartWhole", **defaults, filter={"max_prompt_tokens": 5}).train_identity() == plain
    for change in {"seed": 1}, {"train_size": 5}, {"train_levels": 2}, {"options": {"trace": "stepwise"}}:
        assert dataset("part_whole", **change).train_identity() != plain


def test_the_style_of_trace_keeps_the_problems():
    one, many = (sample_problems("part_whole", 4, 5, 0, {"trace": style}) for style in ("one_step", "stepwise"))
    assert texts(one) == texts(many)
    assert one != many


def test_a_small_space_repeats_only_when_used_up_and_stays_disjoint_across_seeds(dataset, plugin):
    plugin(DIGITS)
    data = dataset("digit", train_size=200)
    train, evaluation = texts(data.train()), texts(dataset("digit", seed=9).evaluation())
    different = len(set(train))
    assert len(train) == 200 and len(set(train[:different])) == different
    assert set(train).isdisjoint(evaluation)
    assert len({*train, *evaluation}) < 60, "a fraction is kept for validation"
    assert not data.has_traces
    assert {(p.difficulty, type(p.answer)) for p in data.train()} == {(1, str)}


def test_a_space_too_small_to_split_stops_and_names_the_remedy(dataset, plugin):
    plugin(DIGITS)
    with pytest.raises(InputError, match="disjoint=False"):
        data = dataset("digit", options={"count": 1})
        data.train(), data.evaluation()
    shared = dataset("shared_digit", options={"count": "1"}, train_size=2, eval_size=2)
    assert shared.train() == shared.evaluation()


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (
            "linear_depth",
            {"train_levels": "99-102"},
            "dataset.train_levels.*no level 101-102.*nearest is 100",
        ),
        ("knights_knaves", {"eval_levels": "1-3"}, "dataset.eval_levels.*no level 1.*2-15"),
        ("linear_depth", {"path": "/a.csv"}, "dataset.path.*'file'"),
        ("linear_depth", {"options": {"trace": "stepwise"}}, "dataset.options.trace.*takes none"),
        ("part_whole", {"options": {"traces": "stepwise"}}, "dataset.options.traces.*Did you mean 'trace'"),
        ("part_whole", {"options": {"trace": "steps"}}, "dataset.options.trace.*'stepwise'"),
        ("math", {"eval_levels": 3}, "dataset.eval_levels.*eval.benchmarks"),
        ("math", {"train_levels": 6}, "dataset.train_levels.*1-5"),
        ("file", {}, "dataset.path"),
    ],
)
def test_settings_that_a_task_cannot_use_are_refused_by_name(dataset, task, settings, message):
    with pytest.raises(InputError, match=message):
        dataset(task, **settings)


def test_a_grader_is_found_from_a_task_a_benchmark_or_its_own_name():
    names = ["PartWhole", "aime24", "gpqa_diamond", "mathgap", "math"]
    assert list(map(grader_of, names)) == ["mathgap", "math", "multiple_choice", "mathgap", "math"]
    with pytest.raises(InputError, match="Did you mean 'gsm8k'"):
        grader_of("gsm9k")
    with pytest.raises(InputError, match="names no grader"):
        grader_of("file")


def test_only_generated_tasks_can_be_sampled():
    with pytest.raises(InputError, match="linear_depth"):
        sample_problems("math", 3, 1, 0, {})
