"""Each fault is real: a signal, an allocation that fails, a disk that fills, a server that refuses."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import curricle
from curricle_trainers.storage.files import names_in

from tests.support.lab import distance, saved_weights, series, toy_spec, train
from tests.support.study import Study, wait_for
from tests.support.tiny import build_model

pytestmark = pytest.mark.slow

ENDLESS = {"train.max_steps": 100_000}


def unbroken(folder, model, settings):
    spec = toy_spec(model, settings)
    train(folder, spec)
    return saved_weights(folder, spec.history.final, model), spec


def final(study, model):
    return saved_weights(study.out, study.folder.trials()[0].history.final, model)


def after_more_steps(study, process, count=3):
    target = study.steps() + count
    wait_for(lambda: study.steps() >= target, process)


def test_killed_and_hung_workers_are_retried_and_change_nothing(tmp_path, tiny):
    settings = {"train.max_steps": 150, "capo.switch": 0.1, "checkpoint.every": 2, "dataset.eval_levels": 1}
    study = Study(
        tmp_path, tiny, settings | {"resources": {"rollout_workers": 1, "stall_timeout": "12s", "retries": 9}}
    )
    process = study.start("--cpus", 1)
    after_more_steps(study, process)
    (tmp_path / "toy_plugin.py").write_text("raise SystemExit('new workers must load the copy in the folder')")
    for name, number in (("rank0", signal.SIGKILL), ("engine0", signal.SIGKILL), ("engine0", signal.SIGSTOP)):
        after_more_steps(study, process, 6)
        os.kill(victim := study.pid(name), number)
        wait_for(lambda victim=victim: victim not in {p.pid for p in study.processes()}, process, pause=0.25)
        assert len(names_in(study.out / "checkpoints")) <= 12 and study.steps() > 5
    study.finish(process)
    crashes = [outcome["message"] for outcome in study.outcomes() if outcome["outcome"] == "crash"]
    assert len(crashes) == 3 and "no progress" in crashes[2] and not study.processes()
    assert final(study, tiny).equal(unbroken(tmp_path / "whole", tiny, settings)[0])
    study.assert_mlflow_is_whole()


def test_ctrl_c_saves_the_last_whole_step_of_two_ranks_and_one_rank_goes_on_after_a_move(tmp_path, tiny):
    settings = {"algorithm": "sft", "train": {"max_steps": 150, "lr": 1e-4}}
    study = Study(tmp_path, tiny, settings | {"resources": {"workers": 2, "cpus": 2}})
    process = study.start("--cpus", 2)
    after_more_steps(study, process)
    refusal = study.run(status=2).err
    assert f"in use by `curricle run`, process {process.pid}" in refusal and study.states() == {"sft": "running"}
    os.killpg(process.pid, signal.SIGINT)
    assert f"curricle resume {study.out}" in study.finish(process, 130).err and not study.processes()
    (status,), (trial,) = curricle.status(study.out), study.folder.trials()
    assert status.state == "stopped" and names_in(study.out / "checkpoints") == [trial.history.state(status.step)]
    assert study.mlflow()[trial.id][0][0] == "KILLED"

    study.out = study.out.rename(tmp_path / "moved")
    study.inline("resume", study.out, "base.resources={workers: 1, cpus: 1}", publish=True)
    assert study.steps_trained(run=2) == 150 - status.step
    expected, spec = unbroken(tmp_path / "whole", tiny, settings)
    assert distance(final(study, tiny), expected) < 1e-4
    assert series(study.out, spec, "loss") == pytest.approx(series(tmp_path / "whole", spec, "loss"), rel=1e-4)
    study.assert_mlflow_is_whole()


def start_training_under_a_time_limit(study):
    """Returns a run that has trained some steps, and the checkpoints that it began with.

    How long a start takes depends on the machine and its load, so a limit that proves too short is doubled.
    """
    for seconds in (48, 96, 192, 384):
        saved, target = names_in(study.out / "checkpoints"), study.steps() + 3
        process = study.spawn("resume", study.out, "--cpus", 1, "--time-limit", f"{seconds}s")
        wait_for(lambda process=process, target=target: study.steps() >= target or process.poll() is not None)
        if process.poll() is None:
            return process, saved
        study.finish(process, 75)
    pytest.fail("no run began to train within its time limit")


def test_the_time_limit_stops_cleanly_and_a_hung_rank_cannot_hold_it_up(tmp_path, tiny):
    study = Study(tmp_path, tiny, ENDLESS)
    study.publishes = False
    study.run_inline(stop_after=3, status=143)
    process, saved = start_training_under_a_time_limit(study)
    assert len(saved) == 1
    os.kill(study.pid("rank0"), signal.SIGSTOP)
    assert "The time limit is near" in study.finish(process, 75).err
    assert study.states() == {"grpo": "stopped"} and names_in(study.out / "checkpoints") == saved
    assert not study.processes()


BUGS = """
import curricle

@curricle.reward("buggy")
def buggy(completion, answer, truncated):
    return 1 / 0

@curricle.estimator("nan")
def nan(batch):
    return batch.mask * float("nan")
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401 if "gated" in self.path else 404)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD


def test_a_trial_that_cannot_work_fails_once_with_its_cause_and_the_rest_go_on(tmp_path, tiny):
    short = str(build_model(tmp_path / "short", max_position_embeddings=16))
    grid = [
        {"seed": [0, 1]},
        {"dataset.grader": ["buggy"]},
        {"algorithm": ["nan"]},
        {"model": ["org/gated", "org/gone", short]},
    ]
    study = Study(tmp_path, tiny, {}, grid, plugin=BUGS)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        study.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        study.run("--cpus", 1, status=1)
        hub.shutdown()
    trials = curricle.status(study.out)
    assert [trial.state for trial in trials] == ["done"] * 2 + ["failed"] * 5
    causes = ["ZeroDivisionError", "the loss is nan", "it is gated", "no such model", "the model's context is 16"]
    assert [cause in trial.error for cause, trial in zip(causes, trials[2:], strict=True)] == [True] * 5
    assert 'extra.py", line 6' in Path(trials[2].log).read_text()
    assert trials[2].log in study.inline("status", study.out).out
    jobs = [(tuple(job["trials"]), *job["steps"]) for job in study.folder.latest().read("started").values()]
    assert len(jobs) == len(set(jobs))
    assert [study.mlflow()[trial.id][0][0] for trial in trials] == ["FINISHED"] * 2 + ["FAILED"] * 5


SMALL_MEMORY = """
import resource
import psutil
import curricle

@curricle.estimator("cramped")
def cramped(batch):
    room = psutil.Process().memory_info().data + 400 * 2**20
    resource.setrlimit(resource.RLIMIT_DATA, (room, resource.RLIM_INFINITY))
    return batch.centred()
"""


def test_running_out_of_memory_is_retried_with_smaller_micro_batches_of_the_same_batch(tmp_path):
    wide = str(build_model(tmp_path / "wide", intermediate_size=16384))
    train = {"batch_size": 32, "max_steps": 1, "micro_batch_tokens": 2048}
    settings = {"algorithm": "cramped", "train": train, "dataset.train_size": 32, "rollout.max_tokens": 16}
    study = Study(tmp_path, wide, settings, plugin=SMALL_MEMORY)
    study.publishes = False
    study.run("--cpus", 1)
    assert [outcome["outcome"] for outcome in study.outcomes()][:2] == ["done", "out_of_memory"]
    assert int(re.search(r"micro_batch_tokens=(\d+)", study.logs()[-1])[1]) < 2048
    metrics = study.folder.store.step(study.folder.trials()[0].history.final)["metrics"]
    assert metrics["tokens"] > 32 * 4 * 30 and metrics["grad_norm"] > 0


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk_is_a_clear_stop_that_resumes_once_there_is_room(tmp_path, tiny, small_disk):
    settings = {"train.max_steps": 60, "checkpoint.every": 5}
    study = Study(tmp_path, tiny, settings)
    study.out = small_disk / "out"
    process = study.start("--cpus", 1)
    after_more_steps(study, process, 8)
    with (small_disk / "filler").open("wb", buffering=0) as filler:
        while process.poll() is None:
            with suppress(OSError):
                filler.write(bytes(2**20))
            time.sleep(0.001)
        with suppress(OSError):
            filler.write(bytes(2**25))
    assert "The disk is full" in study.finish(process, 74).err and study.states() == {"grpo": "stopped"}
    study.inline("clean", study.out)
    assert len(names_in(study.out / "checkpoints")) == 1
    (small_disk / "filler").unlink()
    study.inline("resume", study.out, publish=True)
    assert final(study, tiny).equal(unbroken(tmp_path / "whole", tiny, settings)[0])
    study.assert_mlflow_is_whole()


def test_training_goes_on_while_mlflow_is_locked_or_deleted_and_sigterm_leaves_both_at_the_last_step(tmp_path, tiny):
    study = Study(tmp_path, tiny, ENDLESS)
    process = study.start("--cpus", 1)
    wait_for(lambda: study.steps() and (study.out / "mlflow.db").exists() and study.mlflow(), process)
    with closing(sqlite3.connect(study.out / "mlflow.db", timeout=60)) as database:
        database.execute("begin exclusive")
        after_more_steps(study, process, 40)
    (study.out / "mlflow.db").unlink()
    after_more_steps(study, process, 40)
    wait_for(lambda: (study.out / "mlflow.db").exists() and study.mlflow(), process)
    os.killpg(process.pid, signal.SIGTERM)
    study.finish(process, 143)
    assert names_in(study.out / "checkpoints") == [study.folder.trials()[0].history.state(study.steps())]
    (((status, metrics),),) = study.mlflow().values()
    assert (status, [step for step, _ in metrics["train/loss"]]) == ("KILLED", list(range(1, study.steps() + 1)))


def test_a_run_finishes_without_its_mlflow_server_and_stores_no_credential(tmp_path, tiny):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:${{oc.env:PASSWORD}}@127.0.0.1:{closed.getsockname()[1]}"
        study = Study(tmp_path, tiny, {"algorithm": "sft"}, tracking={"uri": uri})
        study.environment |= {"PASSWORD": "hunter2", "HF_TOKEN": "hf_hunter2"}
        said = study.run_inline(publish=True).err
    assert "curricle sync" in said and "hunter2" not in said and study.states() == {"sft": "done"}
    study.cli("sync", study.out, "--uri", f"sqlite:///{study.out}/elsewhere.db")
    study.assert_mlflow_is_whole(study.out / "elsewhere.db")
    assert not [path for path in study.out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
