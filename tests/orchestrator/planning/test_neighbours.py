"""Files that lie together: splits, topics, a sweep folder's copies, and questions that recur among them."""

import json
from pathlib import Path

import pytest

import curricle

from tests.support.inline import inline


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, numbers, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    rows = ({"problem": f"{n} + 1", "answer": n + 1, "trace": "Add."} | columns for n in numbers)
    Path(name).write_text("\n".join(map(json.dumps, rows)))


def sweep(dataset, model="org/small", **base):
    own = {"model": model, "algorithm": "sft", "train": {"max_steps": 2, "batch_size": 2}, "eval.max_tokens": 2}
    return {"base": own | {"dataset": {"name": "file"} | dataset} | base}


def warnings(document):
    return " ".join(curricle.plan(document).warnings)


def test_a_glob_finds_neither_a_sweep_folders_copies_nor_the_schema(tiny):
    write("data/a.json", range(10))
    curricle.init("study.yaml")
    document = sweep({"path": "**/*.json"}, tiny)
    with inline():
        (trial,) = curricle.run(document).trials
    assert [own.id for own in curricle.plan(document).trials] == [trial.id]


def test_topics_that_are_named_like_splits_are_not_dropped_in_silence():
    for start, name in enumerate(["algebra", "unit_test_writing", "dev_ops"]):
        write(f"topics/{name}.jsonl", range(10 * start, 10 * start + 10))
    assert "not read: dev_ops.jsonl, unit_test_writing.jsonl" in warnings(sweep({"path": "topics"}))
    Path("topics/algebra.jsonl").rename("topics/train.jsonl")
    assert not warnings(sweep({"path": "topics"}))


def test_halving_on_the_problems_of_a_result_is_warned_of():
    for start, name in enumerate(["train", "validation", "test"]):
        write(f"data/{name}.jsonl", range(10 * start, 10 * start + 10))
    document = sweep({"path": "data", "eval_path": "data"}) | {"grid": {"train.lr": [1e-4, 1e-3]}}
    assert "10 of its 10 problems are in the evaluation" in warnings(
        document | {"halving": {"rungs": 1, "path": "data"}}
    )
    assert not warnings(document | {"halving": {"rungs": 1, "path": "data/validation.jsonl"}})


def test_a_trained_question_under_another_hint_is_warned_of():
    write("a.jsonl", range(10), hint="Count on.")
    write("b.jsonl", range(7, 12), hint="Add one.")
    document = sweep({"path": "a.jsonl", "eval_path": "b.jsonl"}, prompt={"template": "{hint} {problem}"})
    assert "3 of the 5 problems of file ask a question that is trained on" in warnings(document)


def test_regrading_does_not_take_up_a_new_shard_of_training_rows(tiny):
    write("shards/a.jsonl", range(10))
    write("asked.jsonl", range(20, 23))
    with inline():
        result = curricle.run(sweep({"path": "shards", "eval_path": "asked.jsonl"}, tiny))
        write("shards/b.jsonl", range(10, 20))
        curricle.regrade(result.folder)
        assert curricle.resume(result.folder).trials == result.trials


def test_a_source_without_a_grader_does_not_hide_the_accuracy_of_another(tiny):
    write("sums.jsonl", range(10))
    Path("talk.jsonl").write_text(
        "\n".join(json.dumps({"prompt": f"Hi {n}", "completion": "Hello."}) for n in range(9))
    )
    sources = [{"name": name, "path": f"{name}.jsonl"} for name in ("sums", "talk")]
    with inline():
        result = curricle.run(sweep({"name": "mixture", "sources": sources}, tiny) | {"grid": {"train.lr": [0.1, 0.2]}})
    rows = curricle.compare(result.folder, "train.lr=0.1").to_pylist()
    assert [(row["on"], row["difference"]) for row in rows] == [("sums", 0)]
    assert "average" not in curricle.export(result.folder, "benchmarks").column_names


def with_reward(parameters, dataset):
    Path("own.py").write_text(f"import curricle\n@curricle.reward('own')\ndef own({parameters}):\n    return 1\n")
    return sweep(dataset | {"grader": "own"}, algorithm="grpo") | {"plugins": ["own.py"]}


@pytest.mark.parametrize("parameters", ["data_source, solution_str, ground_truth, extra_info", "completions, **kwargs"])
def test_a_reward_of_verl_or_trl_is_refused_with_our_form(parameters):
    write("a.jsonl", range(10))
    with pytest.raises(curricle.InputError, match=r"as \(completion, answer, truncated\)"):
        curricle.plan(with_reward(parameters, {"path": "a.jsonl"}))
    assert "does not get extra_info" in warnings(with_reward("text, truth, extra_info", {"path": "a.jsonl"}))


@pytest.mark.parametrize("name", ["{}", "Option {}", "answer_{}"])
def test_options_that_the_model_is_not_shown_are_warned_of(name):
    names = [name.format(letter) for letter in "ABC"]
    write("a.jsonl", range(10), answer="B", **{own: f"text of {own}" for own in names})
    assert "dataset.columns.options" in warnings(with_reward("text, answer, cut", {"path": "a.jsonl"}))
    assert not warnings(with_reward("text, answer, cut", {"path": "a.jsonl", "columns": {"options": names}}))


def test_epochs_that_max_steps_overrules_are_warned_of():
    assert "train.epochs does not" in warnings(sweep({"name": "linear_depth"}, **{"train.epochs": 3}))


def test_levels_that_were_not_found_are_not_answered_with_level_0():
    write("a.jsonl", range(10), hardness=1)
    with pytest.raises(curricle.InputError, match=r"name that in dataset\.columns\.difficulty"):
        curricle.plan(sweep({"path": "a.jsonl", "train_levels": 1}))
