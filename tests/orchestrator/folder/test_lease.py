import json
import os
import time

import pytest

from curricle.folder.lease import EXPIRY, Lease, holder
from curricle_datasets.core.errors import InputError


def leave(root, age=0.0, **changes):
    with Lease(root, "run"):
        record = holder(root) | changes
    path = root / "lease" / "7.json"
    path.write_text(json.dumps(record))
    os.utime(path, (time.time() - age,) * 2)


def test_a_live_holder_is_named_and_a_finished_one_leaves_nothing(tmp_path):
    with Lease(tmp_path, "run"), pytest.raises(InputError, match=f"`curricle run`, process {os.getpid()} on "):
        Lease(tmp_path, "sync").__enter__()
    assert holder(tmp_path) is None


def test_a_holder_on_another_machine_blocks_until_its_heartbeat_stops(tmp_path):
    leave(tmp_path, space="elsewhere", host="node7", pid=1)
    with pytest.raises(InputError, match="process 1 on node7"):
        Lease(tmp_path, "run").__enter__()
    os.utime(tmp_path / "lease" / "7.json", (time.time() - EXPIRY - 1,) * 2)
    with Lease(tmp_path, "run"):
        assert holder(tmp_path)["pid"] == os.getpid()


def test_a_reused_pid_does_not_count_as_the_holder(tmp_path):
    leave(tmp_path, created=1.0)
    assert holder(tmp_path) is None


def test_a_holder_that_was_taken_for_dead_finds_out(tmp_path):
    with Lease(tmp_path, "run") as first:
        path = tmp_path / "lease" / "1.json"
        path.write_text(json.dumps(holder(tmp_path) | {"created": 1.0}))
        assert not first.lost
        with Lease(tmp_path, "run") as second:
            assert first.lost and not second.lost


def test_a_holder_that_was_taken_for_dead_leaves_a_later_lease_of_its_own_number(tmp_path):
    first = Lease(tmp_path, "run").__enter__()
    (tmp_path / "lease" / "1.json").unlink()
    with Lease(tmp_path, "sync") as second:
        assert first.lost
        first.__exit__()
        assert holder(tmp_path)["purpose"] == "sync" and not second.lost


@pytest.mark.parametrize("content", ["", "[1]", '{"pid": "mine"}'])
def test_a_file_that_is_no_lease_neither_holds_the_folder_nor_is_deleted(tmp_path, content):
    (tmp_path / "lease").mkdir()
    paths = [tmp_path / "lease" / name for name in ("7.json", "9.yaml", "².json")]
    for path in paths:
        path.write_text(content)
        os.utime(path, (time.time() - 10,) * 2)
    with Lease(tmp_path, "run") as lease:
        assert not lease.lost
    assert set((tmp_path / "lease").iterdir()) == set(paths)
