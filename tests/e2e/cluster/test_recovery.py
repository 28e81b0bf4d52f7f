"""A sweep on S3 whose job spans two nodes, through the death of the store, of a node and of the head."""

import re
import time

import pytest

from curricle_trainers.storage.files import files_in, locate, read_bytes

from tests.e2e.cluster.servers import MLFLOW, assert_published
from tests.e2e.cluster.site import GATE
from tests.support.study import wait_for

pytestmark = pytest.mark.cluster

BASE = {"train.max_steps": 8, "algorithm.name": "gated", "checkpoint.every": 1, "resources": {"workers": 2, "cpus": 2}}


def hosts_of_ranks(study, run):
    """Those of each job, in order."""
    jobs = {}
    for path in files_in(study.out / "runs" / str(run) / "logs"):
        jobs.setdefault(int(path.parent.name), set()).update(re.findall(rb"on cpu of (\w+)", read_bytes(path)))
    return [b"".join(sorted(jobs[number])).decode() for number in sorted(jobs) if jobs[number]]


def test_nothing_is_lost_when_the_store_dies_then_a_node_and_then_the_head(cluster, mlflow, bucket):
    study = cluster.study("recovery", locate(f"{bucket.URI}/recovery"), BASE, None, GATE, tracking={"uri": MLFLOW})
    gate = cluster.root / "shared" / "gate"
    reached = gate.with_suffix(".reached")

    def hold_after(steps):
        reached.unlink(missing_ok=True)
        gate.write_text(str(steps))

    hold_after(1)
    cluster.submit(study)
    wait_for(reached.exists, pause=0.2)
    bucket.kill()
    gate.write_text("2")  # so the ranks have a step and a checkpoint to write meanwhile
    time.sleep(10)
    reached.unlink()
    bucket.start()
    wait_for(reached.exists, pause=0.2)
    wait_for(lambda: "ab" in hosts_of_ranks(study, 1), pause=1)
    cluster.kill("b")
    # What an autoscaler reads.
    wait_for(lambda: any(group["state"] == "PENDING" for group in cluster.listed("placement_groups")), pause=1)
    first = study.steps()
    hold_after(3)
    cluster.join("c")
    wait_for(reached.exists, pause=0.2)
    wait_for(lambda: "ac" in hosts_of_ranks(study, 1), pause=1)
    second = study.steps()
    assert (first, second) == (2, 5)

    cluster.start()
    gate.unlink()
    study.cli("resume", study.out)
    assert study.cli("logs", study.out, "--follow").out.splitlines()[-1] == "The run has ended."
    (trial,) = study.json("status", study.out)["trials"]
    assert (trial["state"], trial["step"]) == ("done", 8)
    trained = re.findall(r"Step (\d+): (?!evaluating)", study.cli("logs", study.out, trial["id"]).out)
    assert len(trained) == len(set(trained)) and "8" in trained
    assert_published(mlflow, "recovery", {trial["id"]: 8})
    study.environment["AWS_SECRET_ACCESS_KEY"] = "wrong"  # so the cluster makes it
    study.cli("report", study.out, "-o", "report.html")

    broken, study.out = study.results(), study.root / "unbroken"
    study.run("tracking.uri=null")
    assert study.results() == broken
