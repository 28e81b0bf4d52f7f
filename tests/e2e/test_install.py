"""Installs the committed code as a user would, and uses it on a terminal, far from the checkout."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.support.terminal import spawn

pytestmark = pytest.mark.install


def test_a_first_study_runs_from_a_git_url_and_from_a_wheel(tmp_path, tiny, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    python = os.fspath(tmp_path / "venv" / "bin" / "python")

    def call(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    def curricle(*arguments, **options):
        screen = spawn(100, *arguments, python=python, **options)
        assert "Traceback" not in screen.text
        return screen.text

    call(sys.executable, "-m", "build", ROOT, "--outdir", "dist")  # through the sdist
    call(sys.executable, "-m", "venv", "venv")
    short = [f"base.model={tiny}", "base.train.max_steps=1", "base.rollout.max_tokens=4", "grid.seed=[0]"]
    for name, package in (("git", f"git+{ROOT.resolve().as_uri()}"), ("wheel", next(tmp_path.glob("dist/*.whl")))):
        call(python, "-m", "pip", "install", "-q", package)
        assert "24 trials" in curricle("init", f"{name}/control.yaml", "--from", "control") + curricle(
            "plan", f"{name}/control.yaml"
        )
        curricle("init", f"{name}.yaml")
        assert "in_dist" in curricle("run", f"{name}.yaml", *short, "--cpus", 1)
        trials = json.loads(call("venv/bin/curricle", "status", f"runs/{name}", "--json"))["trials"]
        assert [trial["state"] for trial in trials] == ["done", "done"]
        curricle("report", f"runs/{name}", "-o", f"{name}.html")
        assert "Easy first" in (tmp_path / f"{name}.html").read_text()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address = f"http://127.0.0.1:{port}"
        assert address in curricle("ui", f"runs/{name}", "--port", port, interrupt_at=address, status=None)
        call(python, "-m", "pip", "uninstall", "-q", "-y", "curricle")
