"""`plan --gpus --out`: which of a folder's measurements a forecast uses."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest

import curricle
from curricle.cli.forecast import print_forecast
from curricle.folder.records import Folder
from curricle.scheduling.resources import Cluster, Node
from curricle_trainers.storage import layout

from tests.support.inline import InlineTune, inline
from tests.support.study import Study

STEPS, DONE = 10, 3
H100 = Node("here", 1, 2**37, 1, int(79.6 * 2**30), "accelerator_type:H100", frozenset({"torch"}))


class OnAnH100(InlineTune):
    """Has jobs sized for a GPU, and runs them on the CPU."""

    def cluster(self):
        return Cluster.of([H100], attached=False)

    def _run(self, request, heartbeat):
        job = replace(request.job, runtime=replace(request.job.runtime, device="cpu"))
        return super()._run(replace(request, job=job), heartbeat)


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny):
    """A trial that was stopped after DONE steps. With no vLLM there, `auto` has pinned the torch engine."""
    base = {"algorithm": "grpo", "train.max_steps": STEPS, "train.precision": "float32"}
    study = Study(tmp_path_factory.mktemp("measured"), tiny, base)
    with patch("tests.support.inline.InlineTune", OnAnH100), inline(stop_after=DONE, isolate=False):
        assert curricle.run(study.file, out=study.out).stopped
    return study


def training_job(study, gpus, *overrides):
    forecast = curricle.plan(study.file, overrides, out=study.out, gpus=gpus).forecast
    (job,) = [job for job in forecast["jobs"] if job["step_seconds"]]
    return forecast, job


@pytest.mark.parametrize(("gpus", "overrides"), [("1x80GB", []), ("2x8xH100", []), ("1x80GB", ["base.seed=7"])])
def test_steps_take_as_long_as_they_did_on_like_gpus(study, gpus, overrides, capsys):
    folder = Folder(study.out)
    (trial,) = folder.trials()
    # The first step, which warms up, does not count.
    seconds = [folder.store.step(trial.history.state(step))["metrics"]["seconds"] for step in range(2, DONE + 1)]
    forecast, job = training_job(study, gpus, *overrides)
    assert job["basis"] == "measured" and job["step_seconds"] == pytest.approx(sum(seconds) / len(seconds))
    assert job["steps"] == [0 if overrides else DONE, STEPS]
    print_forecast(forecast)
    assert "* Measured by the folder" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gpus", "overrides", "basis"),
    [
        ("1x40GB", [], "lengths"),
        ("1xA100-80GB", [], "lengths"),
        ("2x80GB", ["base.resources.workers=2", "base.resources.cpus=2"], "lengths"),
        ("1x80GB", ["base.train.batch_size=2"], "modelled"),
    ],
)
def test_other_gpus_ranks_or_batches_are_modelled(study, gpus, overrides, basis):
    forecast, job = training_job(study, gpus, *overrides)
    assert job["basis"] == basis and "none of its speeds is used" in forecast["assumptions"][-1]


def test_a_start_that_records_no_conditions_is_passed_over(study, tmp_path):
    out = tmp_path / "out"
    shutil.copytree(study.out, out)
    for file in out.glob(f"runs/*/{layout.STARTED}/*.json"):
        event = json.loads(file.read_text())
        file.write_text(json.dumps({key: event[key] for key in ("time", "trials", "steps", "size")}))
    forecast = curricle.plan(study.file, out=out, gpus="1x80GB").forecast
    assert {job["basis"] for job in forecast["jobs"]} == {"modelled"}
