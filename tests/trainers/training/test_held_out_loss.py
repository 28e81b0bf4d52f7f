"""SFT on conversations that have no grader, from the file to the tables."""

import json
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM

import curricle
from curricle.results.measures import evaluations
from curricle.tracking.metrics import evaluation_metrics
from curricle_trainers.data.prompts import load_tokenizer

from tests.support.study import Study

BASE = {
    "algorithm": "sft",
    "dataset": {"name": "file", "path": "talks.jsonl", "eval_size": 2},
    "train.max_steps": 2,
    "train.batch_size": 2,
}


def talk(number):
    turns = [f"Count to {number}.", "la" * (1 + number % 3), "More?", "No."]
    return [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, turns, strict=True)]


def write_talks(folder, numbers, name="talks.jsonl"):
    rows = ({"messages": talk(number), "level": 1 + number % 2} for number in numbers)
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def transformers_loss(model, turns):
    """The loss of a whole conversation with labels on the assistant's tokens, by transformers' own forward pass."""
    tokenizer, tokens, labels = load_tokenizer(model.name_or_path, None), [1], [-100]
    for turn in turns:
        for text, own in (f"<turn>{turn['role']}\n", False), (turn["content"] + "</turn>", True), ("\n", False):
            part = tokenizer.encode(text, add_special_tokens=False)
            tokens += part
            labels += part if own and turn["role"] == "assistant" else [-100] * len(part)
    return model(torch.tensor([tokens]), labels=torch.tensor([labels])).loss.item()


@pytest.fixture(scope="module")
def ran(tmp_path_factory, tiny):
    study = Study(tmp_path_factory.mktemp("talks"), tiny, BASE, {"train.lr": [1e-9, 0.01]})
    write_talks(study.root, range(20))
    study.said = study.run_inline()
    return study


def test_training_and_evaluation_take_transformers_loss_on_the_assistants_tokens(tmp_path, tiny):
    files = {"dataset.eval_path": "held.jsonl", "train.max_steps": 1, "train.batch_size": 1}
    study, model = Study(tmp_path, tiny, BASE | files), AutoModelForCausalLM.from_pretrained(tiny)
    write_talks(tmp_path, [2])
    write_talks(tmp_path, [3, 4, 5], "held.jsonl")
    study.run_inline()
    (step,) = curricle.export(study.out, "training").to_pylist()
    assert step["loss"] == pytest.approx(transformers_loss(model, talk(2)), rel=1e-5)
    assert step["response_length"] == len("lalala") + len("No.") + 2
    found = {row["difficulty"]: row["held_out_loss"] for row in curricle.export(study.out, step=0).to_pylist()}
    expected = {1: [4], 2: [3, 5]}
    assert found == {
        level: pytest.approx(fmean(transformers_loss(model, talk(number)) for number in numbers), rel=1e-5)
        for level, numbers in expected.items()
    }


def test_the_loss_stands_where_accuracy_would_and_nothing_is_generated(ran):
    said = ran.said.out + ran.said.err
    assert "Held-out loss" in said and "Accuracy" not in said and ran.generated() == 0
    rows = curricle.export(ran.out).to_pylist()
    assert {row["difficulty"] for row in rows} == {1, 2}
    assert all(row["held_out_loss"] > 0 and row.get("accuracy") is None for row in rows)
    with pytest.raises(curricle.InputError, match="no grader"):
        curricle.export(ran.out, measure="pass@1")
    trial = ran.folder.trials()[0]
    (_, eval_set, summary), *_ = evaluations(ran.folder.store, trial)
    names = {name for name, _ in evaluation_metrics(trial, eval_set, summary)} - {"grader_timeouts"}
    assert names == {"held_out_loss/in_dist", "held_out_loss/d01", "held_out_loss/d02"}


def test_tables_and_comparisons_are_of_the_loss_without_being_asked(ran):
    idle, trained = curricle.export(ran.out, "summary").to_pylist()
    assert 1 < trained["in_dist"] < idle["in_dist"]
    assert curricle.export(ran.out, "summary", measure="held_out_loss").to_pylist() == [idle, trained]
    (row,) = curricle.compare(ran.out, "train.lr=1e-9", on=["in_dist"]).to_pylist()
    assert row["difference"] == pytest.approx(trained["in_dist"] - idle["in_dist"])


def test_the_report_is_of_the_loss_and_says_that_lower_is_better(ran, tmp_path):
    page = curricle.report(ran.out, tmp_path / "report.html").read_text().partition("<body")[2]
    assert "(lower held-out loss is better)" in page and "accuracy" not in page.partition("<script")[0]


def test_the_model_card_has_the_loss_and_no_conversation(ran, tmp_path):
    curricle.save_model(ran.out, tmp_path / "model", where=["train.lr=0.01"])
    card = (tmp_path / "model" / "README.md").read_text()
    assert "held-out loss" in card and "0.0%" not in card and "Count to" not in card


def test_sampling_does_not_change_a_loss_and_regrading_cannot(ran):
    assert curricle.plan(ran.file, ["base.eval.max_tokens=9"], out=ran.out).trials[0].work == "reused"
    before = curricle.export(ran.out)
    ran.inline("regrade", ran.out)
    assert curricle.export(ran.out) == before
    with pytest.raises(curricle.InputError, match="halving needs verdicts"):
        curricle.plan(ran.file, ["halving.rungs=[1]", "halving.path=talks.jsonl"])


def test_beside_a_graded_benchmark_each_set_has_its_own_measure(tmp_path, tiny):
    benchmarks = [{"name": "toys", "task": "toy", "levels": 1, "size": 2}]
    study = Study(tmp_path, tiny, BASE | {"train.max_steps": 1, "eval.benchmarks": benchmarks})
    write_talks(tmp_path, range(10))
    said = study.run_inline()
    assert "Held-out loss" in said.out + said.err and "Accuracy" in said.out + said.err
    for row in curricle.export(study.out).to_pylist():
        graded = row["eval_set"] == "toys"
        assert [row[name] is not None for name in ("accuracy", "accuracy_low", "held_out_loss")] == [
            graded,
            graded,
            not graded,
        ]
