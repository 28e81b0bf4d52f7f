"""Folders that differ in anything that decides results are kept apart, and those that differ in nothing are pooled."""

import json
from itertools import permutations

import pytest

from curricle import InputError
from curricle.api.results import compare, export, figure, report
from curricle.folder.pins import Pin, write_pin
from curricle.folder.records import Folder
from curricle.folder.transfer import pack
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.settings import ModelConfig

from tests.support.report import blocks
from tests.support.synthetic import BASE, build, rewrite_trials
from tests.support.tables import rows

PIN = {"model": "acme/small", "revision": "a" * 40, "engine": "torch", "precision": "float32"}
REWARD = "import curricle\n\n@curricle.estimator('mine')\ndef mine(batch):\n    return {}\n"


def made(root, seeds, base=None, pin=None, grid=None, **options):
    folder = build(root, (grid or {}) | {"seed": seeds}, base, **options)
    write_pin(folder, ModelConfig(name="acme/small"), Pin(**PIN | (pin or {})))
    return folder.root


def seeds_by(column, folders, **options):
    return {row[column]: row["seeds"] for row in rows(folders, "summary", **options)}


def write_problems(path, first=0):
    problems = (
        {"problem": f"What is {n} + 1?", "answer": str(n + 1), "difficulty": 1 + n % 2} for n in range(first, 40)
    )
    path.write_text("".join(json.dumps(problem) + "\n" for problem in problems))
    return {"dataset": {"name": "file", "path": path.name, "train_levels": 1, "eval_levels": "1-2", "eval_size": 3}}


def forget_content(root):
    rewrite_trials(root, lambda trial: {key: value for key, value in trial.items() if key != "content"})


@pytest.mark.parametrize(
    ("base", "pin", "column", "values"),
    [
        ({"eval": {"temperature": 0.7}}, None, "eval.temperature", (0, 0.7)),
        ({"eval": {"max_tokens": 9}}, None, "eval.max_tokens", (2000, 9)),
        ({"dataset": BASE["dataset"] | {"eval_size": 9}}, None, "dataset.eval_size", (20, 9)),
        ({"dataset": BASE["dataset"] | {"eval_levels": "1-3"}}, None, "dataset.eval_levels", ("1-4", "1-3")),
        (None, {"precision": "bfloat16"}, "train.precision", ("float32", "bfloat16")),
        (None, {"engine": "vllm"}, "rollout.engine", ("torch", "vllm")),
        (None, {"revision": "b" * 40}, "model.revision", ("a" * 40, "b" * 40)),
    ],
)
def test_what_was_made_or_evaluated_otherwise_has_its_own_row(tmp_path, base, pin, column, values):
    first, second = made(tmp_path / "a", [0, 1]), made(tmp_path / "b", [1, 2, 3], base, pin)
    for folders in permutations([first, second]):
        assert seeds_by(column, folders) == dict(zip(values, (2, 3), strict=True))
    for value, alone in zip(values, (first, second), strict=True):
        (chosen,) = rows([first, second], "summary", where=[f"{column}={value}"])
        assert chosen["ood"] == rows(alone, "summary")[0]["ood"]
    shared = Folder(first).trials()[1].id
    both = rows([first, second], where=[f"trial={shared}"])
    assert {(row["trial"], row[column]) for row in both} == {(shared, value) for value in values}


def test_samples_and_a_benchmarks_own_settings_are_kept_apart(tmp_path):
    def benchmark(name, **own):
        return made(tmp_path / name, [0], {"eval": {"temperature": 1, "benchmarks": [{"name": "amc23"} | own]}})

    table = rows([benchmark("a"), benchmark("b", samples=4), benchmark("c", size=10)], "benchmarks")
    assert [(row["eval.amc23.samples"], row["eval.amc23.size"]) for row in table] == [
        (None, None),
        (4, None),
        (None, 10),
    ]


def test_other_benchmarks_join_their_own_trial_and_not_its_other_seeds(tmp_path):
    first = made(tmp_path / "a", [0, 1], {"eval": {"benchmarks": ["amc23"]}})
    second = made(tmp_path / "b", [0, 1], {"eval": {"benchmarks": ["aime24"], "every": 1}})
    (both,) = rows([first, second], "benchmarks")
    assert both["amc23"] == rows(first, "benchmarks")[0]["amc23"] and both["average"] is not None
    assert both["aime24"] == rows(second, "benchmarks")[0]["aime24"]
    third = made(tmp_path / "c", [2])
    assert seeds_by("eval.benchmarks", [first, third]) == {"amc23": 2, None: 1}
    (pooled,) = rows([first, third], "benchmarks", by=["algorithm"])
    assert pooled["missing"] == "1 not evaluated"


def test_another_grader_version_is_labelled_by_its_folder(tmp_path, monkeypatch):
    grid = {"algorithm": ["zero_shot", "sft"]}
    first = made(tmp_path / "a", [0, 1], grid=grid)
    monkeypatch.setitem(GRADERS.versions, "mathgap", 999)
    second = made(tmp_path / "b", [0, 1], grid=grid)
    assert seeds_by("eval.linear_depth", [second, first], where=["algorithm=sft"]) == {"a": 2, "b": 2}
    assert seeds_by("algorithm", [first, second], where=["eval.linear_depth=b"]) == {"zero_shot": 1, "sft": 2}
    assert compare([first, second], "algorithm=zero_shot", on=["ood"])["eval.linear_depth"].to_pylist() == ["a", "b"]
    with pytest.raises(InputError, match="Values there: a, b"):
        export([first, second], where=["eval.linear_depth=c"])


@pytest.mark.parametrize("old", ["", "a", "abc"])
def test_other_data_under_the_same_name_is_not_another_seed(tmp_path, old):
    base = write_problems(tmp_path / "data.jsonl")
    first, same = made(tmp_path / "a", [0, 1], base), made(tmp_path / "b", [2], base)
    other = made(tmp_path / "c", [3], write_problems(tmp_path / "data.jsonl", 2))
    for name in old:
        forget_content(tmp_path / name)
    for folders in permutations([first, same, other]):
        assert seeds_by("sweep", folders) == {"a": 3, "c": 1}


@pytest.mark.parametrize("old", [False, True])
def test_other_plugin_code_matters_only_to_the_trials_that_use_it(tmp_path, request, old):
    request.addfinalizer(lambda: load_plugins([]))
    folders = []
    for seed, code in enumerate(["batch.rewards", "batch.rewards  # as it is", "-batch.rewards"]):
        (tmp_path / "mine.py").write_text(REWARD.format(code))
        folders.append(made(tmp_path / "abc"[seed], [seed], grid={"algorithm": ["grpo", "mine"]}, plugins=["mine.py"]))
        if old:
            forget_content(folders[-1])
    found = [(row["algorithm"], row["sweep"], row["seeds"]) for row in rows(folders, "summary")]
    assert found == [("grpo", None, 3), ("mine", "a", 2), ("mine", "c", 1)]
    assert compare(folders, "algorithm=grpo", on=["ood"])["sweep"].to_pylist() == ["a", "c"]


def test_two_ids_for_one_seed_are_kept_apart_in_records_that_do_not_say_why(tmp_path, monkeypatch):
    first = made(tmp_path / "a", [0, 1])
    monkeypatch.setitem(ALGORITHMS.versions, "grpo", 999)
    second = made(tmp_path / "b", [1, 2])
    forget_content(first), forget_content(second)
    assert seeds_by("sweep", [first, second]) == {"a": 2, "b": 2}


def test_a_regraded_trial_of_an_earlier_reward_is_no_seed_of_todays(tmp_path):
    grid = {"algorithm": ["sft", "grpo"]}
    first, second = made(tmp_path / "a", [0, 1], grid=grid), made(tmp_path / "b", [2], grid=grid)
    rewrite_trials(first, lambda trial: trial | {"content": None, "training_versions": {}})
    found = [(row["algorithm"], row["sweep"], row["seeds"]) for row in rows([first, second], "summary")]
    assert found == [("sft", None, 3), ("grpo", "a", 2), ("grpo", "b", 1)]
    assert compare([first, second], "sweep=a", on=["ood"])["also_differs"].to_pylist() == ["reward version"]


def test_an_axis_of_one_folder_does_not_split_the_seeds_that_it_has_no_effect_on(tmp_path):
    first = made(tmp_path / "a", [0, 1], grid={"algorithm": ["sft", "grpo"], "algorithm.group_size": [4, 16]})
    second = made(tmp_path / "b", [2, 3], {"algorithm": "sft"})
    third = made(tmp_path / "c", [2], {"algorithm": {"name": "grpo", "group_size": 4, "clip_high": 0.2}})
    for folders in permutations([first, second, third]):
        found = {(row["algorithm"], row["algorithm.group_size"], row["seeds"]) for row in rows(folders, "summary")}
        assert found == {("sft", None, 4), ("grpo", 4, 3), ("grpo", 16, 2)}


def test_a_baseline_from_another_folder_serves_every_value_that_has_no_effect_on_it(tmp_path):
    first = made(tmp_path / "a", [0], grid={"rollout.temperature": [0.5, 0.8]})
    second = made(tmp_path / "b", [0], {"algorithm": "sft"})
    assert compare([first, second], "algorithm=sft", on=["ood"])["rollout.temperature"].to_pylist() == [0.5, 0.8]


def test_a_folder_counts_once_beside_itself_its_pack_and_a_sweep_that_has_not_run(tmp_path):
    root = made(tmp_path / "a", [0, 1])
    pack(Folder(root), tmp_path / "pack")
    planned = build(tmp_path / "planned", {"seed": [0, 1]}, reached=lambda trial: -1).root
    for folders in [root, root], [tmp_path / "pack", root], [planned, root]:
        assert rows(folders) == rows(root) and rows(folders, "training") == rows(root, "training")


def test_a_superseded_trial_is_not_hidden_by_its_namesake_in_another_folder(tmp_path):
    made(tmp_path / "a", [0, 1])
    narrowed, other = made(tmp_path / "a", [0]), made(tmp_path / "b", [1], pin={"precision": "bfloat16"})
    found = [(r["train.precision"], r["superseded"]) for r in rows([narrowed, other], "summary", superseded=True)]
    assert found == [("float32", False), ("float32", True), ("bfloat16", False)]


def test_comparisons_and_means_name_the_conditions_that_differ(tmp_path):
    first = made(tmp_path / "a", [0], {"algorithm": "zero_shot"})
    second = made(tmp_path / "b", [0], pin={"precision": "bfloat16"})
    assert set(compare([first, second], "algorithm=zero_shot")["also_differs"].to_pylist()) == {"train.precision"}
    assert "train.precision (2)" in rows([first, second], "summary", by=["model"])[0]["pooled"]


def test_each_revision_of_a_model_is_compared_with_another_model(tmp_path):
    folders = [made(tmp_path / name, [0], pin={"revision": name}) for name in "ab"]
    folders.append(made(tmp_path / "c", [0], {"model": "acme/big"}))
    assert compare(folders, "model=acme/big", on=["ood"])["model.revision"].to_pylist() == ["a", "b"]


def test_figures_and_the_report_show_both_evaluations_of_a_trial(tmp_path):
    folders = [made(tmp_path / "a", [0, 1]), made(tmp_path / "b", [0, 1], {"eval": {"temperature": 0.7}})]
    drawn = figure(folders, "accuracy", tmp_path / "figure.svg").read_text()
    trials = blocks(report(folders, tmp_path / "report.html"))["study"]["trials"]
    assert "eval.temperature=0.7" in drawn and any("seed=0 eval.temperature=0.7" in own["name"] for own in trials)
    assert len(export(folders, "samples")) == 4 * 80
