"""A grader's own metrics, from its `Grade` to the folder, the tables, the figures and MLflow's names."""

from statistics import fmean

import numpy as np
import pytest
import yaml
from scipy import stats

import curricle
from curricle import Grade, InputError
from curricle.folder.records import Folder
from curricle.results.measures import evaluations, overall
from curricle.tracking.metrics import evaluation_metrics
from curricle_datasets.core.plugins import load_plugins
from curricle_trainers.storage.evaluations import RESERVED_NAMES, grade_columns, read_completions, write_evaluation
from curricle_trainers.storage.measures import summarize_levels

from tests.support.inline import inline
from tests.support.synthetic import build
from tests.support.tables import drawn, rows

TASK = """
import curricle

@curricle.task("echo", grader="sized", train_levels=(1, 2), eval_levels=(1, 2, 3))
def echo(level, rng):
    number = rng.randrange(1000)
    return curricle.Problem(f"Say {level} {number}", f"{level} {number}", difficulty=level)
"""
REWARD = """
import curricle

@curricle.reward("sized")
def sized(completion, answer, truncated):
    level, number = map(int, answer.split())
    return curricle.Grade(False, True, len(completion) % 2, metrics=METRICS)
"""
FIRST = '{"debt": -level - number / 1000} | ({"even": number} if level < 3 and number % 2 == 0 else {})'


def run(root, model, metrics, **base):
    (root / "task.py").write_text(TASK)
    (root / "reward.py").write_text(REWARD.replace("METRICS", metrics))
    base |= {"model": str(model), "rollout.max_tokens": 3, "train": {"batch_size": 2, "max_steps": 1}}
    base |= {"dataset": {"name": "echo", "train_size": 4, "eval_size": 12}}
    base.setdefault("algorithm", {"name": "grpo", "group_size": 2})
    (root / "sweep.yaml").write_text(yaml.safe_dump({"plugins": ["reward.py", "task.py"], "base": base}))
    with inline():
        curricle.run(root / "sweep.yaml", out=root / "out")
    load_plugins([])
    return root / "out"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    return run(tmp_path_factory.mktemp("metrics"), tiny, FIRST)


def numbers(folder, level):
    return [int(row["answer"].split()[1]) for row in rows(folder, "samples") if row["difficulty"] == level]


def debt(folder, level):
    return -level - fmean(numbers(folder, level)) / 1000


def test_a_metric_is_stored_with_each_completion_and_averaged_by_level(folder):
    for row in rows(folder, "samples"):
        level, number = map(int, row["answer"].split())
        assert (row["debt"], row["even"]) == (-level - number / 1000, None if level == 3 or number % 2 else number)
    first, _, third = rows(folder, step="final")
    assert first["debt"] == pytest.approx(debt(folder, 1))
    assert first["even"] == pytest.approx(fmean(n for n in numbers(folder, 1) if n % 2 == 0))
    assert third["even"] is None
    (step,) = rows(folder, "training")
    assert -3 < step["debt"] <= -1


def test_a_summary_of_a_metric_may_be_negative_and_says_where_it_is_absent(folder):
    (row,) = rows(folder, "summary", measure="debt")
    assert row["in_dist"] == pytest.approx((debt(folder, 1) + debt(folder, 2)) / 2)
    assert row["ood_low"] < row["ood"] < row["ood_high"] < 0
    assert row["missing"] is None
    (row,) = rows(folder, "summary", measure="even")
    assert (row["ood"], row["missing"]) == (None, "1 partly without even")
    with pytest.raises(InputError, match="truncated_rate, debt, even"):
        rows(folder, "summary", measure="dept")


def test_the_interval_of_a_metric_with_gaps_is_that_of_the_answers_that_have_it(folder):
    values = [number for number in numbers(folder, 1) if number % 2 == 0]
    assert 1 < len(values) < 12
    row = rows(folder, measure="even", by=["algorithm"])[0]
    assert [row["even_low"], row["even_high"]] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_a_metric_is_drawn_by_level(folder, tmp_path):
    (axes,) = drawn(folder, "levels", measure="debt")[0].values()
    assert axes.lines[-1].get_ydata() == pytest.approx([debt(folder, level) for level in (1, 2, 3)])
    with pytest.raises(InputError, match="Use the figure `levels`"):
        curricle.figure(folder, "accuracy", tmp_path / "a.svg", measure="debt")


def test_mlflow_gets_a_metric_for_each_level_that_has_it(folder):
    opened = Folder(folder)
    (trial,) = opened.trials()
    *_, (_, eval_set, summary) = evaluations(opened.store, trial)
    points = dict(evaluation_metrics(trial, eval_set, summary))
    assert points["debt/d03"] == points["debt/ood"] == pytest.approx(debt(folder, 3))
    assert {name for name in points if name.startswith("even")} == {"even/d01", "even/d02", "even/in_dist"}


def test_every_name_that_a_metric_stands_beside_is_reserved(folder):
    tables = [curricle.export(folder, table) for table in ("levels", "samples", "training", "rollouts")]
    tables += [curricle.export(folder, table, by=["algorithm"]) for table in ("levels", "training")]
    names = {name.partition("/")[0] for table in tables for name in table.column_names}
    assert names - RESERVED_NAMES == {"debt", "even", "accuracy_low", "accuracy_high"}


def test_regrading_and_reuse_replace_the_metrics(tmp_path, tiny):
    out = run(tmp_path, tiny, FIRST, algorithm="zero_shot")
    (tmp_path / "reward.py").write_text(REWARD.replace("METRICS", '{"twice": 2 * level}'))
    with inline():
        assert curricle.regrade(out) == (36, 36)
    assert [(row["twice"], "debt" in row) for row in rows(out)] == [(2, False), (4, False), (6, False)]
    opened = Folder(run(tmp_path, tiny, '{"thrice": 3 * level}', algorithm="zero_shot"))
    ((_, _, summary),) = evaluations(opened.store, opened.trials()[0])
    assert summary["generated"] == 0
    assert [(row["thrice"], "twice" in row) for row in rows(out)] == [(3, False), (6, False), (9, False)]


def test_metrics_and_their_errors_cross_from_the_graders_own_process(tmp_path):
    (tmp_path / "reward.py").write_text(REWARD.replace("METRICS", '{"x": float(completion)}'))
    file, plugins = tmp_path / "rows.jsonl", [str(tmp_path / "reward.py")]
    file.write_text('{"completion": "0.5", "answer": "1 1"}')
    assert curricle.score("sized", file, plugins=plugins)[0].metrics == {"x": 0.5}
    file.write_text('{"completion": "nan", "answer": "1 1"}')
    with pytest.raises(InputError, match="x is nan, not a finite number"):
        curricle.score("sized", file, plugins=plugins)


def test_compare_pairs_a_metric_and_names_the_trials_that_lack_it(tmp_path):
    opened = build(tmp_path / "out", {"curriculum": ["standard", "up_to_diff", "down_to_diff"], "seed": [0, 1]})
    shifts = {"standard": 0.0, "up_to_diff": 0.25}
    for trial in opened.trials():
        if (shift := shifts.get(trial.config["curriculum"]["name"])) is not None:
            place = opened.store, trial.history.final, trial.eval_sets[0].key
            graded = [
                row | {"metrics": {"depth": row["index"] + shift} if row["index"] % 2 else {}}
                for row in read_completions(*place)
            ]
            write_evaluation(*place, graded, {"samples": 1})
    found, lacking = curricle.compare(opened.root, "curriculum=standard", measure="depth", on=["ood"]).to_pylist()
    assert (found["difference"], found["problems"], found["verdict"]) == (0.25, 20, "higher")
    assert (lacking["verdict"], lacking["missing"]) == ("no results", "2 without depth")


def test_each_problem_counts_once_however_many_samples_have_the_metric():
    def row(level, index, **metrics):
        own = {"difficulty": level, "index": index, "response_length": 1, "truncated": False}
        return own | grade_columns(Grade(True, True, 1.0, metrics=metrics))

    levels = summarize_levels([row(1, 0, x=1), row(1, 0, x=3), row(1, 1, x=8), row(1, 1), row(1, 2), row(2, 3, x=2)])
    assert [level["x"] for level in levels] == [5, 2]
    assert overall({"levels": levels}, "x") == 4


@pytest.mark.parametrize("name", ["accuracy", "Loss", "seed", "n", "x_low", "a b", "a/b", "a.b", "", "1st", "x\n", 3])
def test_a_name_that_is_ours_or_unfit_for_a_column_is_refused(name):
    with pytest.raises(InputError, match=r"is taken|cannot name a column"):
        grade_columns(Grade(True, True, 1.0, metrics={name: 1}))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), None, "1", np.str_("1"), [1], np.ones(2), 1j])
def test_a_value_that_is_no_finite_number_is_refused(value):
    with pytest.raises(InputError, match="not a finite number"):
        Grade(True, True, 1.0, metrics={"x": value})


def test_a_grade_keeps_its_own_copy_of_the_numbers_and_can_be_hashed():
    given = {"a": np.True_, "b": np.float32(0.5)}
    grade = Grade(True, True, 1.0, metrics=given)
    given.clear()
    assert grade.metrics == {"a": 1.0, "b": 0.5}
    assert len({grade, Grade(True, True, 1.0, metrics={"a": 1, "b": 0.5})}) == 1
