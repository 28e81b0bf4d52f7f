"""What orchestration costs over many tiny trials: python -m benchmarks.many_trials [TRIALS]

A trial is one step and two evaluations of a tiny model. One runs at a time, so that no cost hides behind other work.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import curricle
from curricle.folder.records import Folder
from curricle_trainers.storage.files import names_in

from tests.support.tiny import build_model

ROLES = {"curricle": "planner", "curricle.cluster": "tuner", "curricle.tracking": "publisher"}
WARM = 10
"""Trials after which memory starts to count."""


def memory(driver):
    """MiB resident in each of the driver's processes."""
    found = {}
    with suppress(psutil.Error):
        for process in (driver, *driver.children()):
            if role := next(filter(None, map(ROLES.get, process.cmdline())), None):
                found[role] = process.memory_info().rss / 2**20
    return found


def measure(root, trials):
    small = [f"base.model={build_model(root / 'tiny')}", "base.train={max_steps: 1, batch_size: 1}"]
    small += ["base.eval.max_tokens=1", "base.dataset={eval_levels: 1, eval_size: 1}"]
    run = ["run", "quickstart", *small, f"grid={{seed: {list(range(trials))}}}", "--out", root / "out", "--cpus", "1"]
    began, samples = time.time(), []
    driver = psutil.Popen([sys.executable, "-m", "curricle", *run], stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        if len(names_in(root / "out" / "steps")) >= WARM:
            samples.append(memory(driver))
        time.sleep(1)
    seconds = time.time() - began
    assert driver.returncode == 0 and [t.state for t in curricle.status(root / "out")] == ["done"] * trials
    ends = sorted(event["time"] for event in Folder(root / "out").latest().read("ended").values())
    tenth = max(1, trials // 10)
    return {
        "trials": trials,
        "seconds": seconds,
        "seconds_a_trial": seconds / trials,
        "first_tenth": (ends[1 + tenth] - ends[1]) / tenth,
        "last_tenth": (ends[-1] - ends[-1 - tenth]) / tenth,
        "warm_mib": samples[0],
        "growth_mib": {role: max(s.get(role, 0) for s in samples) - warm for role, warm in samples[0].items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000), indent=2))
