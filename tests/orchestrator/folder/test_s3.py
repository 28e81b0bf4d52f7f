"""A sweep folder on S3, with keys that are limited to a prefix. tests/e2e/cluster has a real server."""

import json
from pathlib import Path

import pytest
import torch

import curricle
from curricle.folder.inputs import keep
from curricle.folder.lease import Lease, holder
from curricle.folder.records import Folder
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.files import local_input, locate
from curricle_trainers.storage.store import Store

from tests.support import s3
from tests.support.inline import inline
from tests.support.study import Study

LEASE = f"{s3.PREFIX}study/lease/1.json"
WINNER = {"purpose": "run", "run": 1, "host": "node7", "pid": 1, "created": 0.0, "space": "elsewhere"}


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with s3.serve(monkeypatch) as served:
        yield served


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (s3.error(412, "PreconditionFailed", "<Condition>If-None-Match</Condition>"), "process 1 on node7"),
        (s3.error(412, "PreconditionFailed"), "process 1 on node7"),
        (s3.error(409, "ConditionalRequestConflict"), "process 1 on node7"),
        (s3.error(403, "AccessDenied"), "AccessDenied"),
    ],
    ids=["412 of Amazon", "plain 412", "409", "403"],
)
def test_the_loser_of_a_race_is_refused_and_leaves_the_winners_lease(bucket, refusal, said):
    def overtake(method, key, body):
        if method == "PUT":
            bucket.objects[key] = json.dumps(WINNER).encode()
            return refusal
        return None

    bucket.intercept = overtake
    with pytest.raises((curricle.InputError, PermissionError), match=said):
        Lease(locate(s3.ROOT), "run", 1).__enter__()
    assert json.loads(bucket.objects[LEASE]) == WINNER


def test_a_request_that_conflicts_with_its_own_first_try_has_the_lease(bucket):
    def repeat(method, key, body):
        if method == "PUT":
            bucket.objects[key] = body

    bucket.intercept = repeat
    with Lease(locate(s3.ROOT), "sync") as lease:
        assert not lease.lost and holder(locate(s3.ROOT))["purpose"] == "sync"
    assert not bucket.objects


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(curricle.InputError, match="there is no bucket typo"):
        Folder.create(locate("s3://typo/study"))


@pytest.mark.parametrize("damage", [lambda content: content[:3], bytes.upper], ids=["cut", "changed"])
def test_a_damaged_cache_of_an_input_is_fetched_again(bucket, tmp_path, damage):
    (tmp_path / "rows.csv").write_text("problem,answer")
    copy = f"{s3.ROOT}/{keep(locate(s3.ROOT), tmp_path / 'rows.csv', ())}"
    cached = Path(local_input(copy))
    cached.write_bytes(damage(cached.read_bytes()))
    assert Path(local_input(copy)).read_text() == "problem,answer"


@pytest.mark.slow
def test_a_sweep_stops_resumes_and_is_cleaned_and_an_outage_is_not_taken_for_damage(bucket, tmp_path, tiny):
    study = Study(tmp_path, tiny, {"algorithm": "sft", "train.max_steps": 2})
    with inline(stop_after=1, isolate=False) as jobs:
        curricle.run(study.file, out=s3.ROOT)
        store, (trial,) = Folder(s3.ROOT).store, Folder(s3.ROOT).trials()
        note = f"{s3.PREFIX}study/checkpoints/{trial.history.state(1)}/notes.txt"
        bucket.objects[note] = b"mine"
        assert curricle.resume(s3.ROOT).exit_status == 0 and jobs.steps == 2
    assert curricle.clean(s3.ROOT) > 0 and note in bucket.objects
    assert sum(key.endswith(".distcp") for key in bucket.objects) == 1 and store.verify(trial.history.final, "weights")

    bucket.intercept = lambda method, key, body: s3.error(403, "ExpiredToken") if key.endswith(".distcp") else None
    with pytest.raises(PermissionError):
        store.verify(trial.history.final, "weights")


def test_a_checkpoint_that_s3_refuses_fails_with_the_cause_and_has_no_marker(bucket):
    store = Store(locate(s3.ROOT))
    bucket.intercept = lambda method, key, body: s3.error(403, "ExpiredToken") if key.endswith(".distcp") else None
    with pytest.raises(PermissionError, match="ExpiredToken"):
        checkpoints.save(store, "a-1", {"weights": {"w": torch.ones(3)}}, {})
    assert not bucket.objects
