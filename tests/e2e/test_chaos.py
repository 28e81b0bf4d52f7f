"""Kills a sweep again and again at seeded random moments. CURRICLE_CHAOS_KILLS says how often."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from curricle_trainers.storage.files import names_in
from curricle_trainers.storage.store import MARKER

from tests.support.lab import METHOD_PLUGIN
from tests.support.study import Study, wait_for

pytestmark = pytest.mark.chaos

KILLS = int(os.environ.get("CURRICLE_CHAOS_KILLS", 6))
EPOCH, SWITCH = 4, 6
STEPS = 20 + KILLS
BASE = {
    "dataset.train_size": 4 * EPOCH,
    "train": {"max_steps": STEPS, "schedule": "cosine"},
    "checkpoint.every": 2,
    "eval.every": "epoch",
    "resources.retries": KILLS,
}
GRID = [
    {"algorithm": ["grpo"], "capo.switch_step": [SWITCH]},
    {"algorithm": [{"name": "ppo", "kl_coef": 0.1, "kl_in": "reward", "kl_target": 0.05, "mini_batches": 2}]},
    {"curriculum": [{"name": "adarft", "probe_samples": 4, "target_reward": 0.3}]},
    {"algorithm": ["sft"], "curriculum": ["up_to_diff"]},
    {"algorithm": [{"name": "dapo", "short_batch": "train", "max_sampling_rounds": 2}], "curriculum": ["bandit"]},
    {"curriculum": ["forgetful"]},
]
VICTIMS = {
    "driver": "curricle run",
    "rank": "ray::TrainWorker",
    "trainable": "ray::StageTrainable",
    "tuner": "curricle.cluster",
}


def kill(study, victim):
    """Returns whether there was such a process."""
    for process in study.processes():
        with suppress(psutil.Error):
            if VICTIMS[victim] in " ".join(process.cmdline()):
                process.send_signal(signal.SIGKILL)
                return True
    return False


def kills_of(trial, rng):
    """Yields one trial's (moment, victim) pairs. The last kills the driver, so that the next trial gets its turn."""
    count, victim = len(range(trial, KILLS, len(GRID))), "driver"
    fixed = (
        ["switch", "epoch", "checkpoint"]
        if count > 2
        else [["switch", "epoch", "checkpoint", "step", "epoch", "switch"][trial]]
    )
    for i in range(count):
        moments = ["step", "step", "epoch", "checkpoint"] + ["start-up"] * 2 * (victim == "driver")
        moment = fixed[i] if i < len(fixed) else rng.choice(moments)
        victim = {1: "trainable", 2: "driver", 6: "tuner"}.get(i, "rank")
        victim = "driver" if moment == "start-up" or i == count - 1 else victim
        yield moment, victim


def reach(study, moment, process, rng):
    before = set(names_in(study.out / "steps"))

    def new_steps():
        return [int(name[:-5].partition("-")[2]) for name in set(names_in(study.out / "steps")) - before]

    def half_written():
        return any(not (path / MARKER).exists() for path in (study.out / "checkpoints").glob("*"))

    conditions = {
        "switch": lambda: SWITCH in new_steps(),
        "epoch": lambda: any(step % EPOCH == 0 for step in new_steps()),
        "checkpoint": lambda: new_steps() and half_written(),
        "step": new_steps,
        "start-up": lambda: True,
    }
    wait_for(conditions[moment], process, pause=0.01)
    time.sleep({"step": 0.05, "start-up": 4}.get(moment, 0) * rng.random())


def test_a_sweep_killed_at_any_moment_ends_bit_identical(tmp_path, tiny):
    whole, study = (
        Study(tmp_path / name, tiny, BASE, GRID, Path(METHOD_PLUGIN).read_text()) for name in ("whole", "broken")
    )
    whole.run()

    rng, kills = random.Random(0), Counter()
    for index, trial in enumerate(whole.folder.trials()):
        process = None
        for moment, victim in kills_of(index, rng):
            process = process or study.start("--cpus", 1, "--where", f"trial={trial.id}")
            reach(study, moment, process, rng)
            while not kill(study, victim):  # the last kill's replacement had not started
                reach(study, "step", process, rng)
            kills.update(["all", victim, moment])
            if victim == "driver":
                study.finish(process, -signal.SIGKILL)
                wait_for(lambda: not study.processes())
                assert "running" not in study.states().values()
                process = None
    study.run()
    print(dict(kills))

    assert kills["all"] == KILLS
    assert study.steps_trained() >= whole.steps_trained() == len(GRID) * STEPS
    assert study.results() == whole.results()
    assert len(names_in(study.out / "checkpoints")) == len(GRID) and not study.processes()
    study.assert_mlflow_is_whole()
    assert study.mlflow().keys() == whole.mlflow().keys()
