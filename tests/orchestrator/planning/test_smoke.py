"""A smoke test is small, uses each part of its sweep, and finds what is broken."""

import json

import pytest

import curricle
from curricle.api.sweeps import shrink
from curricle.cli import main
from curricle.planning.planner import make_sweep
from curricle.sweep.document import ready_sweeps
from curricle.sweep.sweep_file import SweepFile

from tests.support.inline import inline

REWARD = """
import curricle

@curricle.reward("mine")
def mine(completion, answer, truncated, key="a"):
    return {"a": 1.0}[key]
"""


def names(trials, *path):
    found = set()
    for trial in trials:
        value = trial.config
        for key in path:
            value = value[key]
        found |= {own["name"] for own in value} if isinstance(value, list) else {value}
    return found


@pytest.mark.parametrize("name", ready_sweeps())
def test_a_ready_sweep_shrinks_to_a_few_short_trials_with_all_its_parts(name):
    source = SweepFile.read(name)
    whole, small = make_sweep(source).trials, make_sweep(shrink(source, ())).trials
    assert len(small) <= 11
    assert {trial.steps for trial in small} <= {0, 2} and max(
        names(small, "rollout", "max_tokens") - {2000}, default=0
    ) <= 32
    assert max(names(small, "eval", "max_tokens")) <= 32
    for path in (
        ["model", "name"],
        ["dataset", "name"],
        ["algorithm", "name"],
        ["curriculum", "name"],
        ["eval", "benchmarks"],
    ):
        assert names(small, *path) == names(whole, *path)
    assert any(trial.switch_step == 1 for trial in small) == any(trial.switch_step for trial in whole)


@pytest.fixture
def smoke(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [{"problem": f"{n} + 1", "answer": n + 1, "trace": "Add.", "difficulty": n % 2} for n in range(12)]
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "mine.py").write_text(REWARD)
    base = {"model": tiny, "dataset": {"name": "file", "path": "own.jsonl", "grader": "mine"}, "train.epochs": 500}
    grid = {"algorithm": ["sft", "dapo"], "seed": list(range(50))}
    (tmp_path / "big.yaml").write_text(json.dumps({"plugins": ["mine.py"], "base": base, "grid": grid}))

    def run(*overrides):
        with inline(isolate=False) as jobs, pytest.raises(SystemExit) as ending:
            main(["run", "big.yaml", "--smoke", "--out", "study", *overrides])
        return ending.value.code, "".join(capsys.readouterr()), jobs

    return run


def test_a_sound_sweep_passes_in_a_folder_of_its_own(smoke, tmp_path):
    status, said, jobs = smoke("base.warm_start.train.epochs=100", "base.curriculum=static")
    assert status == 0 and "Trying 2 of 100 trials" in said and "The smoke test passed" in said
    assert jobs.steps <= 6 and not (tmp_path / "study").exists()
    assert [trial.state for trial in curricle.status(tmp_path / "study-smoke")] == ["done", "done"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("base.dataset.grader_options.key=b", "KeyError"),
        ("base.eval.benchmarks=[{name: gsm8k, path: mine.py}]", "mine.py"),
        ("base.lora={rank: 2, targets: [q_prj]}", "q_prj matches no layer"),
    ],
)
def test_a_fault_is_found(smoke, override, cause):
    status, said, _ = smoke(override)
    assert status and cause in said and "passed" not in said


@pytest.mark.parametrize("axis", [{"train.warmup_steps": [0, 5]}, {"dataset.train_size": [None, 10]}])
def test_trials_that_shrink_to_the_same_one_are_tried_once(axis):
    assert len(make_sweep(shrink(SweepFile.read({"base": {"model": "m"}, "grid": axis}), ())).trials) == 1
