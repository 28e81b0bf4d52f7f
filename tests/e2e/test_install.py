"""Installs the committed code as a user would, and runs the quickstart far from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.install

SHORT = ["base.train.max_steps=1", "base.dataset.eval_size=1", "base.eval.max_tokens=8", "grid.curriculum=[standard]"]


def test_the_quickstart_runs_from_a_git_url_and_from_a_wheel(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def call(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    pip, curricle = tmp_path / "venv" / "bin" / "pip", tmp_path / "venv" / "bin" / "curricle"
    call(sys.executable, "-m", "build", ROOT, "--outdir", "dist")  # through the sdist
    call(sys.executable, "-m", "venv", "venv")
    for name, package in (("git", f"git+{ROOT.resolve().as_uri()}"), ("wheel", next(tmp_path.glob("dist/*.whl")))):
        call(pip, "install", "-q", package)
        assert b"in_dist" in call(curricle, "run", "quickstart", *SHORT, "--out", name)
        assert [t["state"] for t in json.loads(call(curricle, "status", name, "--json"))["trials"]] == ["done"]
        call(curricle, "report", name, "-o", f"{name}.html")
        call(pip, "uninstall", "-q", "-y", "curricle")
