"""Changing a finished study costs only the new work. docs/changing.md tells the same week."""

import json
import signal

import pytest

import curricle
from curricle_trainers.storage.files import names_in
from curricle_trainers.storage.store import Store

from tests.support.lab import saved_weights, series, toy_spec, train
from tests.support.study import Study, wait_for

pytestmark = pytest.mark.slow

REWARD = """
import curricle

@curricle.reward("mine")
def mine(completion, answer, truncated):
    share = sum("a" <= character <= "m" for character in completion) / max(1, len(completion))
    return curricle.Grade(correct=share > 0.3, format_ok=True, reward=share)
"""
SEARCH = {"trials": 2, "space": {"train.lr": {"log_uniform": [1e-3, 1e-1]}}}
HALVING = {"rungs": [2], "metric": "reward", "size": 3, "within": ["algorithm"]}
VALIDATION, EVALUATION = 2 * 3, 3 * 2  # levels x problems


def test_a_week_of_changes_runs_only_what_is_new(tmp_path, tiny):
    base = {"dataset.grader": "mine", "train.max_steps": 4}
    study = Study(tmp_path / "mine", tiny, base, {"algorithm": ["sft", "grpo"]}, REWARD, search=SEARCH, halving=HALVING)

    def cost(*command):
        study.cli(*command, "--cpus", 1)
        number = study.folder.latest().number
        return study.steps_trained(number), study.generated(number)

    def run(*overrides):
        return cost("run", study.file, *overrides, "--out", study.out)

    def preview(*overrides):
        plan = curricle.plan(study.file, overrides, out=study.out)
        return sorted(trial.work for trial in plan.trials), plan.steps_to_run, plan.superseded

    # Search a learning rate: four trials reach step 2, and the better of each algorithm goes on.
    assert run() == (4 * 2 + 2 * 2, 4 * VALIDATION + (1 + 2) * EVALUATION)
    assert preview() == (["halted"] * 2 + ["reused"] * 2, 0, [])
    assert {row["eval_set"] for row in curricle.export(study.out).to_pylist()} == {"toy"}
    best = {trial.name.split()[0]: trial.id for trial in curricle.status(study.out) if trial.state == "done"}

    # Train the best SFT run longer.
    assert cost("extend", study.out, "--where", f"trial={best['sft']}", "--steps", 7) == (3, EVALUATION)

    # Add a level and a benchmark: three finished trials and the untrained model answer 2 + 5 new problems.
    rows = [
        {"id": i, "question": f"{i}?", "choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "A"}
        for i in range(5)
    ]
    (study.root / "arc.jsonl").write_text("\n".join(map(json.dumps, rows)))
    changes = ["base.dataset.eval_levels=1-4", "base.eval.benchmarks=[{name: arc_challenge, path: arc.jsonl}]"]
    assert preview(*changes)[:2] == (["evaluation only"] * 3 + ["halted"] * 2, 0)
    # The extended trial's step 4 is the original's end, so it is evaluated once for both.
    assert run(*changes) == (0, 4 * (2 + 5))

    # Fix the reward. Stored completions are scored again with no model, and only the RL trials are new.
    before = curricle.export(study.out).to_pylist()
    (study.root / "extra.py").write_text(REWARD.replace('<= "m"', '<= "z"').replace("> 0.3", ">= 0"))
    graded, changed = curricle.regrade(study.out)
    after = curricle.export(study.out).to_pylist()
    assert graded == 4 * 8 + 4 * VALIDATION and changed and len(after) == len(before) and after != before
    assert {row["accuracy"] for row in after if row["eval_set"] == "toy"} == {1.0}
    with pytest.raises(curricle.InputError, match=r"replace 2 trials.*behaviour version"):
        curricle.resume(study.out)
    assert {old["name"].split()[0] for old in preview(*changes)[2]} == {"grpo"}
    assert run(*changes) == (2 * 2 + 2, 2 * VALIDATION + 13)
    assert best["grpo"] not in curricle.export(study.out)["trial"].to_pylist()
    assert best["grpo"] in curricle.export(study.out, superseded=True)["trial"].to_pylist()

    # Hand it over without weights. The colleague adds a seed, and pays for that seed alone.
    curricle.pack(study.out, tmp_path / "packed")
    assert not list((tmp_path / "packed").rglob("*.distcp"))
    assert curricle.export(tmp_path / "packed") == curricle.export(study.out)
    assert curricle.status(tmp_path / "packed") == curricle.status(study.out)
    study.out = tmp_path / "theirs"
    (lr,) = [t.config["train"]["lr"] for t in curricle.plan(study.file).trials if t.id == best["sft"]]
    chosen = ["search=null", "halving=null", f"base.train.lr={lr}", "grid={algorithm: [sft], seed: [0, 1]}"]
    assert run(*changes, *chosen, "--reuse", tmp_path / "packed") == (4, 13)
    assert study.states() == {"seed=0": "done", "seed=1": "done"}


def test_extending_equals_planning_longer_and_a_late_switch_point_equals_a_fresh_one(tmp_path, tiny):
    study = Study(tmp_path, tiny, {"train.max_steps": 10, "checkpoint.every": 1}, {"capo.switch": [0.3, 0.7]})
    study.run("--cpus", 1)
    study.cli("extend", study.out, "--steps", 20, "--where", "capo.switch=0.3")
    assert study.steps_trained(run=2) == 10
    curricle.clean(study.out)
    study.run("grid.capo.switch=[0.3, 0.5, 0.7]")

    fresh = {"capo.switch=0.3 extend=20": {"train.max_steps": 20, "capo.switch_step": 3}}
    fresh["capo.switch=0.5"] = {"train.max_steps": 10, "capo.switch": 0.5}
    for name, settings in fresh.items():
        spec, trial = toy_spec(tiny, settings), study.trials()[name]
        train(tmp_path / name, spec, evaluate=True)
        assert saved_weights(study.out, trial.history.final, tiny).equal(
            saved_weights(tmp_path / name, spec.history.final, tiny)
        )
        assert series(study.out, spec, "loss") == series(tmp_path / name, spec, "loss")
        stores, key = (study.folder.store, Store(tmp_path / name)), spec.evaluations[0].key
        assert len({json.dumps(store.evaluation(spec.history.final, key)["levels"]) for store in stores}) == 1
    study.assert_mlflow_is_whole()


def test_halving_that_is_killed_decides_the_same_and_keeps_a_survivors_shared_prefix(tmp_path, tiny):
    halving = {"rungs": [4, 12], "metric": "reward", "size": 8}
    grid = {"train.lr": [0.02, 1e-6], "capo.switch_step": [8, 16]}
    whole, study = (Study(tmp_path / name, tiny, {"train.max_steps": 20}, grid, halving=halving) for name in "ab")
    whole.run("--cpus", 1)
    process = study.start("--cpus", 1)
    wait_for(lambda: names_in(study.out / "decisions") and study.steps() > 2 * 4 + 2, process)
    process.kill()
    study.finish(process, -signal.SIGKILL)
    study.cli("resume", study.out)

    decisions = [{path.name: path.read_text() for path in (s.out / "decisions").iterdir()} for s in (whole, study)]
    assert decisions[0] == decisions[1] and len(decisions[0]) == 2
    assert curricle.export(study.out) == curricle.export(whole.out)
    trials = sorted(curricle.status(study.out), key=lambda trial: -trial.step)
    assert sorted((trial.step, trial.state) for trial in trials) == [(4, "stopped")] * 2 + [
        (12, "stopped"),
        (20, "done"),
    ]
    assert all("successive halving at step 4" in trial.error for trial in trials[2:])
    # The two at the better rate share 8 steps, which ran once although one of them was stopped.
    assert whole.steps_trained() == 2 * 4 + (4 + 2 * 4) + 8

    study.cli("resume", study.out, "--no-halving", "--where", f"trial={trials[3].id}")
    assert study.steps_trained(run=3) == 16 and study.states()[trials[3].name] == "done"
