"""Rollouts, figures by level and alarms, from a real run to the folder and to all that reads it."""

import gzip
import json
import shutil
from statistics import fmean
from types import SimpleNamespace

import pytest
import typer
import yaml

import curricle
from curricle.cli.sweeps import print_and_exit
from curricle.folder.records import Folder
from curricle.tracking import artifacts
from curricle_datasets.core.plugins import load_plugins
from curricle_trainers.storage import layout
from curricle_trainers.storage.alarms import CONSTANT_REWARD, NO_GRADIENT

from tests.support.inline import inline
from tests.support.tables import rows
from tests.support.terminal import call

PLUGIN = """
import curricle

@curricle.reward("never")
def never(completion, answer, truncated):
    return curricle.Grade(False, True, 0.0)

@curricle.reward("parity")
def parity(completion, answer, truncated):
    total = sum(map(ord, completion))
    return curricle.Grade(total % 2 == 1, True, total % 3 / 2, metrics={"total": total})

@curricle.task("echo", grader="parity", train_levels=(1, 2), eval_levels=(1,))
def echo(level, rng):
    return curricle.Problem(f"Say {level} {rng.randrange(1000)}", "7", trace="7", difficulty=level)
"""
DEAD, ALIVE, SFT = (["algorithm=grpo"], ["algorithm=rloo"], ["algorithm=sft"])


def run(root, out, **options):
    result = curricle.run(root / "sweep.yaml", out=root / out, **options)
    load_plugins([])
    return result


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("seeing")
    base = {"model": str(tiny), "rollout.max_tokens": 3, "train": {"batch_size": 3, "max_steps": 6}}
    base |= {"dataset": {"name": "echo", "train_size": 6, "eval_size": 1}, "algorithm.group_size": 4}
    sweep = {"plugins": ["plugin.py"], "base": base, "grid": {"algorithm": ["grpo", "rloo", "sft"]}}
    sweep["rules"] = [{"when": {"algorithm": "grpo"}, "set": {"dataset.grader": "never"}}]
    (root / "plugin.py").write_text(PLUGIN)
    (root / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    with inline(isolate=False):
        result = run(root, "out")
    return SimpleNamespace(root=root, out=root / "out", result=result)


def test_the_rollouts_are_those_from_which_a_step_s_figures_came(study):
    kept, steps = rows(study.out, "rollouts", where=ALIVE), rows(study.out, "training", where=ALIVE)
    assert len(kept) == 6 * 3 * 4
    assert all(row["total"] == sum(map(ord, row["completion"])) for row in kept)
    for step in steps:
        own = [row for row in kept if row["step"] == step["step"]]
        assert own == rows(study.out, "rollouts", where=ALIVE, step=step["step"])
        for level in {row["difficulty"] for row in own}:
            at_level = [row for row in own if row["difficulty"] == level]
            assert all(row["problem"].startswith(f"Say {level} ") for row in at_level)
            assert step[f"batch_share/d0{level}"] == pytest.approx(len(at_level) / len(own))
            for name, column in (("reward", "reward"), ("accuracy", "correct"), ("response_length",) * 2):
                assert step[f"{name}/d0{level}"] == pytest.approx(fmean(row[column] for row in at_level))


def test_sft_has_shares_and_no_rollouts(study):
    for step in rows(study.out, "training", where=SFT):
        assert step["batch_share/d01"] + 2 * step["batch_share/d02"] == pytest.approx(step["difficulty"])
    assert rows(study.out, "rollouts", where=SFT) == []
    with pytest.raises(curricle.InputError, match="cannot be averaged"):
        rows(study.out, "rollouts", by=["algorithm"])


def test_a_terminal_shows_each_problem_once_above_its_responses(study):
    shown = call(100, "export", study.out, "--table", "rollouts", "--where", *ALIVE, "--step", "final").text
    assert (shown.count("problem: Say"), shown.count("sample=")) == (3, 12)


def test_a_trial_without_a_reward_is_no_plain_done(study, capsys):
    dead, alive, sft = study.result.trials
    assert (dead.state, dead.warnings[:2], sft.warnings) == ("done", [NO_GRADIENT, CONSTANT_REWARD], [])
    assert not {NO_GRADIENT, CONSTANT_REWARD} & set(alive.warnings)
    assert curricle.status(study.out) == study.result.trials
    progress = (study.out / "runs/1/progress.log").read_text()
    assert progress.count(f"warning: {dead.name}, step 6: {NO_GRADIENT}") == 1
    logs = "".join(path.read_text() for path in study.out.glob("runs/1/logs/*/rank0.log"))
    assert logs.count(f"After step 5, {NO_GRADIENT}") == 1 and "/d01" not in logs
    with pytest.raises(typer.Exit):
        print_and_exit(study.result)
    assert f"warning: {NO_GRADIENT}.\n  In 1 trial: {dead.name}" in capsys.readouterr().err


def test_status_and_the_report_name_the_alarms(study, tmp_path):
    shown = call(120, "status", study.out).text
    assert "no gradient, constant reward" in shown and "warning: no gradient: the latest steps" in shown
    trials = json.loads(call(1000, "status", study.out, "--json").text)["trials"]
    assert [trial["warnings"] for trial in trials] == [trial.warnings for trial in study.result.trials]
    page = curricle.report(study.out, tmp_path / "report.html", where=DEAD).read_text()
    assert page.index(NO_GRADIENT) < page.index('id="findings"')


def test_a_resumed_run_keeps_the_same_rollouts_and_counts_its_earlier_steps(study):
    with inline(stop_after=3, isolate=False):
        assert run(study.root, "resumed", where=DEAD).trials[0].warnings == []
    with inline(isolate=False) as jobs:
        run(study.root, "resumed", where=DEAD)
    assert jobs.steps == 3 and NO_GRADIENT in (study.root / "resumed/runs/2/progress.log").read_text()
    assert rows(study.root / "resumed", "rollouts", where=DEAD) == rows(study.out, "rollouts", where=DEAD)


def test_rollouts_are_packed_and_reused_and_a_damaged_file_is_skipped(study, tmp_path):
    whole = rows(study.out, "rollouts")
    with inline(isolate=False) as jobs:
        run(study.root, "reused", reuse=[study.out])
    assert (jobs.steps, rows(study.root / "reused", "rollouts")) == (0, whole)
    pack = tmp_path / "pack"
    curricle.pack(study.out, pack)
    assert rows(pack, "rollouts") == whole
    history = Folder(pack).trials()[0].history
    good = layout.rollouts_path(pack, history.state(1)).read_bytes()
    damaged = [b"", b"junk", good[:-9], good[:30] + bytes(9) + good[39:], gzip.compress(b'{"groups": [{}]}')]
    for step, content in enumerate(damaged, start=1):
        layout.rollouts_path(pack, history.state(step)).write_bytes(content)
    assert {row["step"] for row in rows(pack, "rollouts", where=DEAD)} == {6}
    shutil.rmtree(pack / layout.ROLLOUTS)
    empty = curricle.export(pack, "rollouts", out=tmp_path / "empty.csv")
    assert len(empty) == 0 and "completion" in empty.column_names


def test_mlflow_shows_a_bounded_number_of_steps_which_seldom_changes():
    trial = SimpleNamespace(steps=500)
    assert artifacts.rollout_steps(trial, range(1, 501), running=False) == [1, *range(50, 501, 50)]
    assert artifacts.rollout_steps(trial, range(1, 73), running=True) == [1, 50]
    assert artifacts.rollout_steps(trial, range(1, 73), running=False) == [1, 50, 72]
