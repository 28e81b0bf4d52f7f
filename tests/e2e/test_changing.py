"""Changing a finished study costs only the new work. docs/changing.md tells the same week."""

import json
import re
import signal
from copy import copy
from types import SimpleNamespace

import pytest

import curricle
from curricle_trainers.storage.files import names_in
from curricle_trainers.storage.store import Store

from tests.support.inline import inline
from tests.support.lab import saved_weights, series, toy_spec, train
from tests.support.study import Study, wait_for

pytestmark = pytest.mark.slow

REWARD = """
import curricle

@curricle.reward("mine")
def mine(completion, answer, truncated):
    fraction = sum("a" <= character <= "m" for character in completion) / max(1, len(completion))
    return curricle.Grade(correct=fraction > 0.3, format_ok=True, reward=fraction)
"""
SEARCH = {"trials": 2, "space": {"train.lr": {"log_uniform": [1e-3, 1e-1]}}}
HALVING = {"rungs": [2], "metric": "reward", "size": 3, "within": ["algorithm"]}
VALIDATION, EVALUATION = 2 * 3, 3 * 2  # levels x problems
MORE_EVALUATION = ["base.dataset.eval_levels=1-4", "base.eval.benchmarks=[{name: arc_challenge, path: arc.jsonl}]"]


def cost(study, *command):
    """Runs a command, and returns the steps that it trained and the completions that it generated."""
    study.inline(*command, isolate=False)
    number = study.folder.latest().number
    return study.steps_trained(number), study.generated(number)


def cost_of_run(study, *overrides):
    return cost(study, "run", study.file, *overrides, "--out", study.out)


def preview(study, *overrides):
    plan = curricle.plan(study.file, overrides, out=study.out)
    work = sorted(trial.work for trial in plan.trials)
    return SimpleNamespace(work=work, steps=plan.steps_to_run, superseded=plan.superseded)


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny):
    """The study that the fixtures below change in turn. Each returns what it saw, so tests may run in any order."""
    base, grid = {"dataset.grader": "mine", "train.max_steps": 4}, {"algorithm": ["sft", "grpo"]}
    return Study(tmp_path_factory.mktemp("mine"), tiny, base, grid, REWARD, search=SEARCH, halving=HALVING)


@pytest.fixture(scope="module")
def searched(study):
    return SimpleNamespace(
        cost=cost_of_run(study),
        preview=preview(study),
        rows=curricle.export(study.out).to_pylist(),
        best={trial.name.split()[0]: trial.id for trial in curricle.status(study.out) if trial.state == "done"},
    )


@pytest.fixture(scope="module")
def extended(study, searched):
    return SimpleNamespace(
        cost=cost(study, "extend", study.out, "--where", f"trial={searched.best['sft']}", "--steps", 7)
    )


@pytest.fixture(scope="module")
def evaluated(study, extended):
    choices = {"text": ["x", "y"], "label": ["A", "B"]}
    rows = [{"id": i, "question": f"{i}?", "choices": choices, "answerKey": "A"} for i in range(5)]
    (study.root / "arc.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return SimpleNamespace(
        preview=preview(study, *MORE_EVALUATION),
        cost=cost_of_run(study, *MORE_EVALUATION),
        rows=curricle.export(study.out).to_pylist(),
    )


@pytest.fixture(scope="module")
def regraded(study, evaluated):
    (study.root / "extra.py").write_text(REWARD.replace('<= "m"', '<= "z"').replace("> 0.3", ">= 0"))
    with inline():
        graded, changed = curricle.regrade(study.out)
    return SimpleNamespace(graded=graded, changed=changed, rows=curricle.export(study.out).to_pylist())


@pytest.fixture(scope="module")
def retrained(study, regraded):
    return SimpleNamespace(
        refusal=study.inline("resume", study.out, status=2).err,
        preview=preview(study, *MORE_EVALUATION),
        cost=cost_of_run(study, *MORE_EVALUATION),
    )


@pytest.fixture(scope="module")
def packed(study, retrained, tmp_path_factory):
    pack = tmp_path_factory.mktemp("handed_over") / "packed"
    curricle.pack(study.out, pack)
    return pack


def test_in_a_search_four_trials_reach_the_rung_and_the_better_of_each_algorithm_goes_on(searched):
    assert searched.cost == (4 * 2 + 2 * 2, 4 * VALIDATION + (1 + 2) * EVALUATION)


def test_a_finished_search_has_nothing_left_to_run(searched):
    assert searched.preview == SimpleNamespace(work=["halted"] * 2 + ["reused"] * 2, steps=0, superseded=[])


def test_the_validation_set_is_not_exported(searched):
    assert {row["eval_set"] for row in searched.rows} == {"toy"}


def test_training_the_best_run_longer_costs_its_new_steps(extended):
    assert extended.cost == (3, EVALUATION)


def test_a_new_level_and_benchmark_are_planned_as_evaluation_only(evaluated):
    assert (evaluated.preview.work, evaluated.preview.steps) == (["evaluation only"] * 3 + ["halted"] * 2, 0)


def test_three_finished_trials_and_the_untrained_model_answer_only_the_new_problems(evaluated):
    # The extended trial's step 4 is the original's end, so it is evaluated once for both.
    assert evaluated.cost == (0, 4 * (2 + 5))


def test_a_fixed_reward_scores_the_stored_completions_again(evaluated, regraded):
    assert regraded.graded == 4 * 8 + 4 * VALIDATION and regraded.changed
    assert len(regraded.rows) == len(evaluated.rows) and regraded.rows != evaluated.rows
    assert {row["accuracy"] for row in regraded.rows if row["eval_set"] == "toy"} == {1.0}


def test_resume_refuses_to_replace_the_trials_of_the_old_reward(retrained):
    assert re.search(r"replace 2 trials.*behaviour version", retrained.refusal)


def test_a_fixed_reward_trains_only_the_rl_trials_again(retrained):
    assert {old["name"].split()[0] for old in retrained.preview.superseded} == {"grpo"}
    assert retrained.cost == (2 * 2 + 2, 2 * VALIDATION + 13)


def test_a_superseded_trial_is_exported_only_on_request(study, searched, retrained):
    assert searched.best["grpo"] not in curricle.export(study.out)["trial"].to_pylist()
    assert searched.best["grpo"] in curricle.export(study.out, superseded=True)["trial"].to_pylist()


def test_a_pack_has_the_results_and_no_weights(study, packed):
    assert not list(packed.rglob("*.distcp"))
    assert curricle.export(packed) == curricle.export(study.out)
    assert curricle.status(packed) == curricle.status(study.out)


def test_a_colleague_who_adds_a_seed_to_a_pack_pays_for_that_seed_alone(study, searched, packed, tmp_path):
    theirs = copy(study)
    theirs.out = tmp_path / "theirs"
    (lr,) = [t.config["train"]["lr"] for t in curricle.plan(study.file).trials if t.id == searched.best["sft"]]
    chosen = ["search=null", "halving=null", f"base.train.lr={lr}", "grid={algorithm: [sft], seed: [0, 1]}"]
    assert cost_of_run(theirs, *MORE_EVALUATION, *chosen, "--reuse", packed) == (4, 13)
    assert theirs.states() == {"seed=0": "done", "seed=1": "done"}


def test_extending_equals_planning_longer_and_a_late_switch_point_equals_a_fresh_one(tmp_path, tiny):
    study = Study(tmp_path, tiny, {"train.max_steps": 10, "checkpoint.every": 1}, {"capo.switch": [0.3, 0.7]})
    study.run_inline(publish=True)
    study.inline("extend", study.out, "--steps", 20, "--where", "capo.switch=0.3")
    assert study.steps_trained(run=2) == 10
    curricle.clean(study.out)
    study.run_inline("grid.capo.switch=[0.3, 0.5, 0.7]", publish=True)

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
    whole.run_inline()
    study.publishes = False
    process = study.start("--cpus", 1)
    wait_for(lambda: names_in(study.out / "decisions") and study.steps() > 2 * 4 + 2, process)
    process.kill()
    study.finish(process, -signal.SIGKILL)
    study.inline("resume", study.out)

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

    study.inline("resume", study.out, "--no-halving", "--where", f"trial={trials[3].id}")
    assert study.steps_trained(run=3) == 16 and study.states()[trials[3].name] == "done"
