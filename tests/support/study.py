"""Drives the real command line on a sweep in a temporary folder."""

import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import chdir, closing, redirect_stderr, redirect_stdout, suppress
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
import yaml

import curricle
from curricle.cli import main
from curricle.folder.records import Folder
from curricle.sweep.keys import flatten
from curricle_trainers.storage.files import names_in

from tests.support import untracked
from tests.support.inline import inline
from tests.support.lab import TOY, TOY_PLUGIN

PATIENCE = 1200
"""Seconds after which a command counts as hung. Other work may share its cores."""


def wait_for(condition, process=None, pause=0.05):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        assert process is None or process.poll() is None, f"the run ended early: {process.communicate()}"
        time.sleep(pause)
    return found


class Study:
    """A sweep file with its plugins and its folder. Each start of Ray takes half a minute, so prefer `inline`."""

    def __init__(self, root, model, base=None, grid=None, plugin=None, **top):
        self.root, self.out, self.file = root, root / "out", root / "sweep.yaml"
        self.mark = uuid.uuid4().hex
        self.environment = os.environ | {"CURRICLE_TEST_MARK": self.mark}
        self.prefix = []
        self.publishes = True
        """Whether the commands that it spawns update MLflow."""
        root.mkdir(exist_ok=True)
        shutil.copy(TOY_PLUGIN, root)
        plugins = ["toy_plugin.py"]
        if plugin:
            (root / "extra.py").write_text(plugin)
            plugins.append("extra.py")
        settings = flatten({"model": str(model), "resources.cpus": 1} | TOY, "test") | flatten(base or {}, "test")
        self.file.write_text(
            yaml.safe_dump({"plugins": plugins, "base": settings, "grid": grid} | top, sort_keys=False)
        )

    def spawn(self, *arguments):
        program = ["-m", "curricle"] if self.publishes else ["-P", untracked.__file__]
        command = [*self.prefix, sys.executable, *program, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.environment, cwd=self.root, start_new_session=True, **pipes)

    def start(self, *arguments):
        return self.spawn("run", self.file, "--out", self.out, *arguments)

    def finish(self, process, status=0):
        try:
            process.out, process.err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
        assert process.returncode == status and "Traceback" not in process.err, process.err
        return process

    def run(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def cli(self, *arguments, status=0):
        return self.finish(self.spawn(*arguments), status)

    def inline(self, *arguments, status=0, **options):
        """Like `cli`, but in this process and without Ray. The options are those of `inline`."""
        with (
            inline(**options),
            chdir(self.root),
            patch.dict(os.environ, self.environment),
            patch("curricle.cli.shield_terminal"),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as ending,
        ):
            main([str(argument) for argument in arguments])
        assert ending.value.code == status and "Traceback" not in err.getvalue(), err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue())

    def run_inline(self, *arguments, **options):
        return self.inline("run", self.file, "--out", self.out, *arguments, **options)

    @property
    def folder(self):
        return Folder(self.out)

    def trials(self):
        return {trial.name: trial for trial in self.folder.trials()}

    def states(self):
        return {trial.name: trial.state for trial in curricle.status(self.out)}

    def steps(self):
        return len(names_in(self.out / "steps"))

    def logs(self, run="*", name="rank0"):
        paths = sorted(
            self.out.glob(f"runs/{run}/logs/*/{name}.log"), key=lambda p: (int(p.parts[-4]), int(p.parts[-2]))
        )
        return [path.read_text() for path in paths]

    def steps_trained(self, run="*"):
        return sum(len(re.findall(r"Step \d+: (?!evaluating)", log)) for log in self.logs(run))

    def evaluations_made(self, run="*"):
        return sum(log.count(": evaluating ") for log in self.logs(run))

    def generated(self, run="*"):
        return sum(map(int, re.findall(r"Generating (\d+) completions", "".join(self.logs(run)))))

    def outcomes(self, run=-1):
        ended = self.folder.runs()[run].read("ended")
        return [ended[number] for number in sorted(ended, key=int)]

    def pid(self, name):
        """Returns the id of a process of the newest job, if it is alive and this study's."""
        found = re.search(r"Process (\d+)", "".join(self.logs(name=name)[-1:]))
        return int(found[1]) if found and int(found[1]) in {process.pid for process in self.processes()} else None

    def processes(self):
        """Returns all processes that descend from this study's commands, wherever they have been adopted."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("CURRICLE_TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def results(self):
        """Returns the levels table, every step's loss, and a checksum of each trial's final weights."""
        store, found = self.folder.store, {}
        for name, trial in self.trials().items():
            losses = [store.step(trial.history.state(step + 1))["metrics"]["loss"] for step in range(trial.steps)]
            marker = store.checkpoint(trial.history.final)
            assert not trial.steps or store.verify(trial.history.final, "weights")
            found[name] = (
                losses,
                marker and {k: v for k, v in marker["files"].items() if re.match("weights.*distcp", k)},
            )
        return curricle.export(self.out).to_pylist(), found

    def mlflow(self, database=None):
        """Returns each trial's runs, straight from the database, as (status, {metric: [(step, value)]})."""
        found = {}
        with closing(sqlite3.connect(database or self.out / "mlflow.db")) as db:
            query = "select value, run_uuid, status from tags join runs using (run_uuid) where key = 'curricle.trial'"
            for trial, run, status in db.execute(query).fetchall():
                metrics = {}
                for key, *point in db.execute(
                    "select key, step, value from metrics where run_uuid = ? order by step", [run]
                ):
                    metrics.setdefault(key, []).append(tuple(point))
                found.setdefault(trial, []).append((status, metrics))
        return found

    def assert_mlflow_is_whole(self, database=None):
        runs = self.mlflow(database)
        for trial in self.folder.trials():
            ((status, metrics),) = runs[trial.id]
            assert status == "FINISHED"
            assert [step for step, _ in metrics.get("train/loss", [])] == list(range(1, trial.steps + 1))
            assert [step for step, _ in metrics["eval/accuracy/in_dist"]] == list(trial.eval_steps)
            assert all(len(dict(points)) == len(points) for points in metrics.values())

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").out)
