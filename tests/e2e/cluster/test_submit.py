"""Sweeps sent from a machine that shares no file with the cluster."""

import csv
import io
import shutil
import time
from pathlib import Path

import pytest

import curricle
from curricle.jobs.request import RemoteRequest
from curricle.tracking.process import Tracking
from curricle_trainers.storage.files import files_in

from tests.e2e.cluster.servers import MLFLOW, assert_published
from tests.e2e.cluster.site import DASHBOARD, GATE
from tests.support.study import PATIENCE, wait_for
from tests.support.synthetic import build

pytestmark = pytest.mark.cluster

DATA = "question;answer;trace;level\n" + "".join(f"{i} {i * i};abc;abcabc;{1 + i % 2}\n" for i in range(24))
BASE = {"dataset": {"name": "file", "path": "data.csv", "grader": "letters"}, "train.max_steps": 3}


def test_a_submitted_sweep_outlives_its_client_and_equals_a_local_run(cluster, mlflow):
    study = cluster.study("first", "/srv/first", BASE, {"algorithm": ["sft", "grpo"]}, tracking={"uri": MLFLOW})
    (study.root / "data.csv").write_text(DATA)
    cluster.forget_models()
    job = cluster.submit(study).out.strip()
    assert not study.processes() and not Path(study.out).exists()
    assert cluster.ask(f"jobs/{job}")["status"] == "RUNNING"

    assert study.cli("logs", study.out, "--follow").out.splitlines()[-1] == "The run has ended."
    trials = study.json("status", study.out)["trials"]
    assert [(trial["state"], trial["step"]) for trial in trials] == [("done", 3)] * 2
    assert "Step 3" in study.cli("logs", study.out, trials[0]["id"]).out
    table = study.cli("export", study.out).out
    study.cli("report", study.out, "-o", "report.html")
    assert "algorithm" in (study.root / "report.html").read_text()
    assert_published(mlflow, "first", {trial["id"]: 3 for trial in trials})
    assert {host: count for host, count in cluster.hub.downloads.items() if host != "head"} == {"a": 1, "b": 1}

    shown = [str(cluster.ask("jobs/")).encode(), cluster.ask(f"jobs/{job}/logs")["logs"].encode()]
    written = (path.read_bytes() for path in files_in(cluster.root))
    assert not any(cluster.hub.token.encode() in content for content in (*shown, *written))

    remote, study.out = cluster.root / "shared" / "first", study.root / "local"
    study.run("tracking.uri=null")
    assert study.cli("export", study.out).out == table and len(list(csv.DictReader(io.StringIO(table)))) == 8
    local, study.out = study.results(), remote
    assert study.results() == local


def test_publishing_to_a_server_writes_nothing_to_a_pipe_that_nobody_reads(mlflow, tmp_path):
    folder = build(tmp_path / "quiet", {"seed": [0, 1]}, name="quiet")
    folder.latest().end("time_limit")
    with Tracking(folder.root, MLFLOW, print) as tracking:
        assert tracking.finish(PATIENCE) is None and tracking._process.stdout.read() == b""
    assert len(mlflow.search_runs([mlflow.get_experiment_by_name("quiet").experiment_id])) == 4  # with the mean


@pytest.mark.parametrize(
    ("variables", "address", "out", "message"),
    [
        ({"RAY_AUTH_TOKEN": "wrong"}, DASHBOARD, "/srv/never", "the token is wrong. Put it in RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_TOKEN": ""}, DASHBOARD, "/srv/never", "it needs a token. Put it in RAY_AUTH_TOKEN"),
        ({}, "http://head:8264", "/srv/never", "no Ray dashboard answers there"),
        ({}, "http://c:8265", "/srv/never", "no Ray dashboard answers there"),
        ({}, "http://head:6379", "/srv/never", "8265 by default"),
        ({}, "head:6379", "/srv/never", "expected the URL of Ray's dashboard"),
        ({}, DASHBOARD, "/mnt/unshared", "cannot see the folder /mnt/unshared. Use a folder that every node mounts"),
    ],
)
def test_a_mistake_is_named_before_any_training(cluster, variables, address, out, message):
    study = cluster.study("mistaken", out)
    study.environment |= variables
    began = time.monotonic()
    assert message in study.cli("submit", study.file, "--address", address, "--out", out, status=2).err
    print(f"{time.monotonic() - began:.1f} s: {message}")
    assert not list(cluster.root.glob(f"*/{Path(out).name}/runs"))


def test_a_sweep_whose_model_the_cluster_cannot_have_is_refused(cluster, tiny):
    study = cluster.study("modelless", "/srv/modelless")
    shutil.copytree(tiny, study.root / "mine")
    assert f"the head cannot see the model {study.root}/mine" in cluster.submit(study, "base.model=mine", status=2).err
    assert "no such model on the hub" in cluster.submit(study, "base.model=lab/tnyi", status=2).err


def test_a_job_that_dies_without_replying_is_reported_with_its_last_words(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    with pytest.raises(curricle.InputError, match=r"the Ray job curricle-\w+ ended: KeyError: 'verb'\nRay says: "):
        list(RemoteRequest(DASHBOARD, {}).replies())


def test_doctor_checks_every_node_and_another_version_is_refused(cluster, mlflow, tmp_path):
    study = cluster.study("doctor", "/srv/doctor", tracking={"uri": MLFLOW})
    cluster.forget_models()
    doctor = "doctor", study.file, "--address", DASHBOARD, "--out", study.out
    checks = {(check["node"].split()[0], check["check"]) for check in study.json(*doctor)["checks"]}
    assert checks == {(n, c) for n in ("head", "a", "b") for c in ("versions", "GPUs", "storage", "MLflow", "model")}

    shutil.copytree(Path(curricle.__file__).parent, tmp_path / "curricle")
    (tmp_path / "curricle" / "newer.py").write_text("VERSION = 2")
    cluster.join("c", PYTHONPATH=f"{tmp_path}:{cluster.common.get('PYTHONPATH', '')}")
    try:
        refusal = cluster.submit(study, status=2).err
        assert "node c (" in refusal and "Install the same Curricle" in refusal and "node a" not in refusal
        study.environment["HF_TOKEN"] = "hf_wrong"  # three nodes now have the model's config, and none its weights
        said = study.cli(*doctor[:2], "tracking.uri=http://mlflow:5001", *doctor[2:], status=1).out
        assert said.count("FAILED") == 1 + 4 + 4 and "Start the server" in said and "curricle fetch" in said
    finally:
        cluster.kill("c")
        wait_for(lambda: len(cluster.nodes()) == 3, pause=1)


def test_two_sweeps_share_the_cluster_and_one_is_capped_stopped_and_resumed(cluster):
    base, gate = {"train.max_steps": 3, "algorithm.name": "gated"}, cluster.root / "shared" / "gate"
    capped = cluster.study("capped", "/srv/capped", base, {"seed": [0, 1]}, GATE, max_concurrent=1)
    attached = cluster.study("attached", None, {"train.max_steps": 3})
    gate.write_text("1")
    cluster.submit(capped)
    wait_for(gate.with_suffix(".reached").exists, pause=0.2)

    # With the capped sweep held on one node, this can end only if the other was left free.
    shutil.copytree(attached.root, cluster.root / "shared" / "attached")
    run = ["curricle", "run", "/srv/attached/sweep.yaml", "--out", "/srv/attached/out", "--address", "head:6379"]
    assert cluster.hosts["head"].spawn(*run, HF_TOKEN=cluster.hub.token).wait(PATIENCE) == 0
    attached.out = cluster.root / "shared" / "attached" / "out"
    attached.assert_mlflow_is_whole()

    stopping = capped.spawn("stop", capped.out)
    wait_for(lambda: "Stopping" in (cluster.root / "shared/capped/runs/1/progress.log").read_text(), pause=0.2)
    gate.unlink()
    assert "Stopped" in capped.finish(stopping).err
    assert min(trial["step"] for trial in capped.json("status", capped.out)["trials"]) == 0
    capped.cli("resume", capped.out)
    capped.cli("logs", capped.out, "--follow")
    capped.out = cluster.root / "shared" / "capped"
    assert set(capped.states().values()) == {"done"}
    for run in capped.folder.runs():
        events = sorted((e["time"], kind) for kind in ("started", "ended") for e in run.read(kind).values())
        assert [kind for _, kind in events] == ["started", "ended"] * (len(events) // 2)


def test_fetch_prepares_a_machine_that_then_has_no_hub(site):
    study = site.study("fetched", None, {"train.max_steps": 1})
    study.environment["HF_HOME"] = str(study.root / "hub")
    assert study.cli("fetch", study.file).out == f"model {site.hub.MODEL}\n"
    study.environment |= {"HF_HUB_OFFLINE": "1", "HF_TOKEN": ""}
    study.run()
    assert set(study.states().values()) == {"done"}
