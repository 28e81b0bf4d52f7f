"""What a release may not change: its public names, its defaults, its ids, and its ability to open older folders."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest

import curricle
from curricle.folder.records import Folder
from curricle.jobs.replies import Ended, parse_reply
from curricle.jobs.request import REQUEST
from curricle.sweep.keys import LEAVES, default
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.trial.job import Job

from tests.conftest import ROOT

STORED = ROOT / "tests" / "stored"


def test_defaults_are_frozen():
    frozen = json.loads((STORED / "defaults.json").read_text())
    assert {key: default(key) for key in frozen} == frozen
    assert set(LEAVES) == set(frozen), "add a new setting's default to the file"


def test_the_public_names_remain():
    verbs = (
        "plan run resume extend status export compare figure report sync ui clean pack regrade save_model data score "
        "submit logs stop doctor fetch Check"
    )
    others = (
        "task reward curriculum estimator Problem Grade Trajectories Plan PlannedTrial Result TrialStatus InputError"
    )
    assert {name for name in curricle.__all__ if hasattr(curricle, name)} >= {*verbs.split(), *others.split()}


def test_what_plugins_import_and_what_decides_a_split_stay_where_they_were():
    picture, problem = import_module("curricle_datasets.picture"), import_module("curricle_datasets.problem")
    assert "Picture" in curricle.__all__ and curricle.Picture is picture.Picture
    assert curricle.Problem is problem.Problem and curricle.Grade is problem.Grade
    # A drawn picture's key is a hash of these two names.
    draw = import_module("curricle_datasets.tasks.find_control").draw
    assert (draw.__module__, draw.__name__) == ("curricle_datasets.tasks.find_control", "draw")


def test_the_command_starts_from_its_script_and_as_a_module():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"] == {
        "curricle": "curricle.cli:main"
    }
    for program in (["-m", "curricle"], ["-c", "from curricle.cli import main; main()"]):
        assert "save-model" in subprocess.check_output([sys.executable, *program, "--help"], text=True)


def test_the_trainer_starts_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["curricle_trainers", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("curricle_trainers", run_name="__main__")
    assert "--out" in capsys.readouterr().out


def test_the_job_that_is_sent_to_a_head_starts_as_a_module_and_replies(study):
    request = {"verb": "status", "arguments": {"folder": str(study / "out")}}
    (study / REQUEST).write_text(json.dumps(request))
    environment = os.environ | {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}
    said = subprocess.check_output([sys.executable, "-m", "curricle.remote"], cwd=study, env=environment, text=True)
    assert "zero_shot" in said and parse_reply(said.splitlines()[-1]) == Ended(0)


@pytest.fixture
def study(tmp_path):
    shutil.copytree(STORED / "format1", tmp_path / "study")
    return tmp_path / "study"


def test_a_folder_of_format_1_opens_whole_with_the_same_ids(study):
    expected = json.loads((study / "expected.json").read_text())
    assert [[t.id, t.state, t.step] for t in curricle.status(study / "out")] == expected["status"]
    assert curricle.export(study / "out").to_pylist() == expected["levels"]
    assert len(curricle.export(study / "out", "samples")) and len(curricle.export(study / "out", "training"))
    folder = Folder(study / "out")
    replanned = folder.plan(folder.source(), share=True).trials
    assert [(t.id, t.history, t.eval_sets) for t in replanned] == [
        (t.id, t.history, t.eval_sets) for t in folder.trials()
    ]


@pytest.mark.slow
def test_training_goes_on_from_a_checkpoint_of_format_1(study, caplog):
    from curricle_trainers.engines.base import start_engine
    from curricle_trainers.training.loop import run_job

    folder = Folder(study / "out")
    (halted,) = [trial for trial in curricle.status(folder.root) if trial.state == "stopped"]
    spec, runtime = folder.plan(folder.source(), share=True).specs[halted.id], Runtime(str(study / "model"))
    run_job(Job(spec, halted.steps, {}, folder.root, runtime), start_engine(runtime), Heartbeat())
    assert f"From step {halted.step} to step {halted.steps}" in caplog.text and halted.step
    assert curricle.save_model(folder.root, study / "saved", where=[f"trial={halted.id}"]) == halted.steps
    # Every reward is equal, so the loss is 0. The entropy depends on the weights, and this is the release's.
    assert folder.store.step(spec.history.final)["metrics"]["entropy"] == pytest.approx(5.565916538, rel=1e-6)


@pytest.mark.slow
def test_a_trial_of_format_1_extends_with_the_losses_and_gradients_that_the_release_gave(study):
    from tests.support.inline import inline

    folder = Folder(study / "out")
    with inline() as jobs:
        curricle.extend(folder.root, 6, where=["algorithm=sft"])
    trial = max(folder.trials(), key=lambda trial: trial.steps)
    assert (trial.id, jobs.steps) == ("5d4068fca551", 3)
    # Step 4 depends on the stored weights, and the later ones on the optimizer's stored moments too.
    steps = [folder.store.step(trial.history.state(step))["metrics"] for step in (4, 5, 6)]
    assert [step["loss"] for step in steps] == pytest.approx([5.565441608, 5.611464977, 5.583196640], rel=1e-6)
    assert [step["grad_norm"] for step in steps] == pytest.approx([9.232126e-4, 3.904159e-4, 9.255336e-4], rel=1e-3)


def test_a_folder_of_a_later_format_is_refused(study):
    (study / "out" / "curricle.json").write_text('{"format": 2}')
    with pytest.raises(curricle.InputError, match=r"format 2.*upgrade"):
        curricle.status(study / "out")


@pytest.mark.slow
def test_every_reading_command_works_on_a_read_only_folder(study, tmp_path):
    out = study / "out"
    if subprocess.run(["mount", "--bind", "-o", "ro", out, out], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    try:
        curricle.pack(out, tmp_path / "packed")
        for folder in (out, tmp_path / "packed"):
            assert curricle.status(folder) and len(curricle.export(folder, "summary"))
            assert curricle.plan(study / "sweep.yaml", out=folder).steps_to_run == 0
            assert len(curricle.compare(folder, "algorithm=sft"))
            curricle.report(folder, tmp_path / "report.html")
        curricle.save_model(out, tmp_path / "saved", where=["algorithm=sft"])
    finally:
        subprocess.run(["umount", out], check=True)
