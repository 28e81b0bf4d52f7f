from types import SimpleNamespace

import pytest

from curricle.execution.time_left import TimeLeft
from curricle.planning.stages import Stage
from curricle.terminal.messages import duration
from curricle_trainers.settings import TrialConfig


def stage(algorithm, steps):
    return Stage(SimpleNamespace(config=TrialConfig(model="m", algorithm=algorithm)), 0, steps, {"trial"})


def test_each_kind_of_step_counts_at_its_own_pace_and_jobs_side_by_side_count_once():
    now = SimpleNamespace(value=0)
    left = TimeLeft(lambda: now.value)
    quick, slow = [stage("sft", 100) for _ in range(3)], [stage("grpo", 10) for _ in range(3)]
    left.expect(quick + slow)
    assert left.seconds() is None
    now.value = 50
    left.advance(quick[0], 50, 1.0)
    left.advance(slow[0], 5, 10.0)
    left.advance(slow[0], 5, 10.0)
    assert left.seconds() == 250  # 500 seconds of steps, two at a time
    for failed in (*quick[1:], *slow[1:]):
        failed.trials.clear()
    left.finish(quick[0])
    assert left.seconds() == 50  # the last job has its own steps to take, alone
    left.finish(slow[0])
    assert left.seconds() is None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "10 s"), (44, "40 s"), (56, "1 min"), (3590, "1 h"), (12_100, "3 h 20 min"), (200_000, "2 d 7 h")],
)
def test_a_duration_is_rounded(seconds, text):
    assert duration(seconds) == text
