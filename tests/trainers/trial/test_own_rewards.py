"""Rewards that read their rows and take options, and evaluations under a user's names, from the plan to the tables."""

import json

import pytest

import curricle
from curricle import InputError
from curricle_trainers.trial.identity import outside_id

from tests.support.lab import toy_spec
from tests.support.study import Study

PLUGIN = """
import curricle

@curricle.reward("paid")
def paid(completion, answer, truncated, problem, response_length, price, rate: float = 1.0):
    metrics = {"words": len(problem.split()), "length": response_length}
    return curricle.Grade(True, True, price * rate, metrics=metrics)

@curricle.reward("deep")
def deep(completion, answer, truncated, difficulty, price=0):
    return difficulty + price
"""


def write_rows(path, numbers=range(10), price=1, note="a"):
    rows = ({"problem": f"Say {n}", "answer": n, "level": 1 + n % 2, "price": n * price, "note": note} for n in numbers)
    path.write_text("".join(json.dumps(row | {"trace": "So"}) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def named(tmp_path):
    """Returns a trial's id and the key of its last evaluation."""
    (tmp_path / "paid.py").write_text(PLUGIN)

    def name(settings=(), **rows):
        data = {"dataset.name": "file", "dataset.path": write_rows(tmp_path / "a.jsonl", **rows)}
        spec = toy_spec("model", data | {"dataset.grader": "paid"} | dict(settings), [str(tmp_path / "paid.py")])
        return spec.id, spec.evaluations[-1].key

    return name


def test_ids_and_keys_follow_named_columns_options_and_weights_and_nothing_else(named):
    plain = named()
    same = named(note="b"), named({"dataset.grader_timeout": 99}), named({"dataset.grader_options.rate": 1})
    assert set(same) == {plain} and outside_id("dataset.grader_timeout")
    assert named(numbers=range(9, -1, -1)) == plain
    changed = [named(price=2), named({"dataset.grader_options.rate": 2})]
    changed += [named({"dataset.rewards.deep": weight}) for weight in (1, 2)]
    assert [len(set(names)) for names in zip(plain, *changed, strict=True)] == [5, 5]


def test_sft_keeps_its_id_when_only_the_reward_changes(named):
    before, after = named({"algorithm": "sft"}), named({"algorithm": "sft", "dataset.grader_options.rate": 2}, price=2)
    assert before[0] == after[0] and before[1] != after[1]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "mine", "task": "toy", "grader": "paid"}, "mine: the reward paid names 'price', and this task"),
        ({"name": "mine", "task": "part_whole", "levels": 999}, "mine: levels: the task part_whole has no level"),
        ({"name": "mine", "task": "math"}, "no evaluation split"),
        ({"name": "mine", "path": "nowhere.csv"}, "mine: nowhere.csv"),
        ({"name": "math50"}, "Did you mean 'math500'.*add `path` or `task`"),
        ({"name": "math500", "task": "toy"}, "published benchmark, so it takes no task"),
        ({"name": "../up", "task": "toy"}, "at most 60 letters"),
        ({"name": "seeds", "task": "toy"}, "cannot name an evaluation"),
        ({"name": "file", "task": "toy"}, "as the data set is named"),
    ],
)
def test_a_bad_benchmark_is_refused_at_planning(named, entry, message):
    with pytest.raises(ValueError, match=message):
        named({"eval.benchmarks": [entry]})


def test_a_column_that_the_evaluation_file_lacks_is_refused_at_planning(named, tmp_path):
    (tmp_path / "b.csv").write_text("problem,answer\nSay 99,99\n")
    with pytest.raises(InputError, match=r"eval_path: the reward paid names 'price', and .*b.csv has no such"):
        named({"dataset.eval_path": str(tmp_path / "b.csv")})


@pytest.mark.slow
def test_a_reward_sees_its_row_in_training_evaluation_reuse_and_regrading(tmp_path, tiny):
    benchmarks = [
        {"name": "harder", "path": "b.jsonl", "grader": "paid"},
        {"name": "toys", "task": "toy", "levels": 4, "size": 1},
    ]
    base = {"dataset.name": "file", "dataset.path": "a.jsonl", "dataset.grader": "paid", "dataset.rewards.deep": 100}
    study = Study(tmp_path, tiny, base | {"train.max_steps": 1, "eval.benchmarks": benchmarks}, plugin=PLUGIN)
    write_rows(tmp_path / "a.jsonl")
    write_rows(tmp_path / "b.jsonl", range(5, 15))

    def check(price, weight):
        rows = curricle.export(study.out, "samples").to_pylist()
        assert {row["eval_set"] for row in rows} == {"file", "harder", "toys"}
        for row in (row for row in rows if row["eval_set"] != "toys"):
            extra = weight * row["difficulty"] if row["eval_set"] == "file" else 0
            assert row["reward"] == int(row["answer"]) * price + extra
            assert (row["words"], row["length"]) == (2, row["response_length"])

    said = study.run_inline(isolate=False)
    assert "problems of harder are in a.jsonl too" in said.out + said.err
    check(price=1, weight=100)
    (step,) = curricle.export(study.out, "training").to_pylist()
    assert step["reward"] == pytest.approx(step["paid_score"] + 100 * step["deep_score"]) and step["deep_score"] >= 1

    write_rows(tmp_path / "a.jsonl", price=3)
    write_rows(tmp_path / "b.jsonl", range(5, 15), price=3)
    study.inline("regrade", study.out, isolate=False)
    check(price=3, weight=100)

    study.run_inline("base.dataset.rewards.deep=1000", isolate=False)
    check(price=3, weight=1000)
    assert "Generating 0 completions" in "".join(study.logs())

    (tmp_path / "b.jsonl").unlink()
    study.inline("regrade", study.out, isolate=False)
    assert {"harder", "toys"} <= set(curricle.export(study.out, "benchmarks").column_names)
