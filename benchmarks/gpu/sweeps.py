"""Runs a sweep as a user would, for the parts that need Ray, and reads what its trials have recorded."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from benchmarks.gpu.bench import MOST_GAP, PLUGIN
from curricle.folder.records import Folder
from curricle_trainers.storage import layout

MOVING = {"train": {"lr": 1e-3}}
"""At this rate, an engine that kept stale weights would show in `logprob_gap`."""


@dataclass(frozen=True)
class Outcome:
    """One trial's steps, as the folder records them, and the logs of its jobs."""

    steps: list[dict]
    log: str

    def series(self, name):
        return [step["metrics"][name] for step in self.steps]

    def row(self, case, *expected):
        """Returns the figures of a trial of RL. It has a fault unless its log has each of the `expected` lines."""
        gap, fault = max(self.series("logprob_gap")), None
        if failed := next((line for line in self.log.splitlines() if "failed its check" in line), None):
            fault = failed
        elif missing := [line for line in expected if line not in self.log]:
            fault = f"its log does not say {missing[0]!r}"
        elif not gap < MOST_GAP:
            fault = f"the engine's log-probs differ from the trainer's by {gap:.3g}"
        return {"case": case, "seconds": self.series("seconds")[-1], "logprob_gap": gap, "fault": fault}


def run(bench, base, trials, gpus=1):
    """Returns the outcome of each of `trials`, which maps a label to its dotted settings. Nothing is shared."""
    file, out = bench.scratch / "sweep.yaml", bench.scratch / "sweep"
    file.write_text(json.dumps({"plugins": [PLUGIN], "base": base, "grid": {"label": trials}}))
    shutil.rmtree(out, ignore_errors=True)
    size = ["--gpus", str(gpus)] if bench.real else ["--gpus", f"{gpus}x8GB", "--cpus", "4"]
    command = [sys.executable, "-m", "curricle", "run", file, "--out", out, "--no-share", *size]
    pretend = {} if bench.real else {"CURRICLE_PRETEND_GPUS": "1"}
    status = subprocess.run(command, env=os.environ | pretend).returncode
    logs = {path: path.read_text(errors="replace") for path in sorted(out.glob("runs/*/logs/*/*.log"))}
    for path, text in logs.items():  # the folder is deleted, and the part's own log is kept
        print(f"==> {path.relative_to(out)}\n{text}", flush=True)
    if status:
        raise SystemExit(f"curricle run ended with status {status}")
    folder, found = Folder(out), {}
    jobs = folder.latest().read(layout.STARTED)
    for trial in folder.trials():
        steps = [folder.store.step(trial.history.state(step + 1)) for step in range(trial.steps)]
        own = [text for path, text in logs.items() if trial.id in jobs.get(path.parent.name, {}).get("trials", ())]
        found[trial.config["label"]] = Outcome(steps, "\n".join(own))
    return found
