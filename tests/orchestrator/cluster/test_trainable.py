"""When a job that shows no progress is ended."""

import time
from types import SimpleNamespace

import pytest

from curricle.cluster.trainable import StageTrainable
from curricle_trainers.runtime import Heartbeat


@pytest.mark.parametrize(
    ("activity", "unsaved", "idle", "stop", "ending"),
    [
        ("training", True, 5, True, None),
        ("training", True, 20, True, "stopped"),
        ("saving", True, 20, True, None),
        ("saving", True, 70, True, "crash"),
        ("loading", False, 0, True, "stopped"),
        ("loading", True, 70, True, None),
        ("loading", True, 1900, True, "crash"),
        ("loading", False, 70, False, None),
        ("training", True, 20, False, None),
        ("training", True, 70, False, "crash"),
    ],
)
def test_a_job_is_waited_for_while_that_may_save_its_steps(activity, unsaved, idle, stop, ending):
    job = SimpleNamespace(
        _heartbeat=Heartbeat(activity=activity, unsaved=unsaved),
        _progressed=time.monotonic() - idle,
        _request=SimpleNamespace(stall_seconds=60),
    )
    result = StageTrainable._overdue(job, stop)
    assert (result and result.kind) == ending
