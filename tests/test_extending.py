"""Each "one new file" of docs/development.md, put where the page says in a copy of the source, and used as it says."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PACKAGES = ("trainers/curricle_trainers", "datasets/curricle_datasets")
SCRIPT = """
import json, sys
import curricle

small = ["base.dataset={train_size: 2, eval_size: 1}", "base.train={max_steps: 2, batch_size: 2}"]
small += ["base.eval.max_tokens=3", "base.rollout.max_tokens=3", "base.model=" + sys.argv[1]]
chosen = ["base.algorithm=median", "grid.curriculum=[mastery]"]
chosen += ["base.dataset.grader=counted", "base.rollout.engine=apart"]
curricle.plan("quickstart", small + chosen)
assert "torch" not in sys.modules
from tests.support.inline import inline
with inline():
    (trial,) = curricle.run("quickstart", small + chosen, out=sys.argv[2]).trials
tables = curricle.export(sys.argv[2], "training"), curricle.export(sys.argv[2], "summary", measure="equations")
print(json.dumps([trial.state, trial.error, *(table.to_pylist()[-1] for table in tables)]))
"""


@pytest.mark.slow
def test_an_algorithm_a_curriculum_a_metric_and_an_engine_are_one_new_file_each(tmp_path, tiny):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package)
    page = (ROOT / "docs" / "development.md").read_text()
    files = re.findall(r"`([\w/]+\.py)`, for [^:]*:\n\n```python\n(.*?)```", page, re.DOTALL)
    assert len(files) == 4
    for name, code in files:
        (tmp_path / name).write_text(code)
    roots = os.pathsep.join(str((tmp_path / package).parent) for package in PACKAGES)
    command = [sys.executable, "-c", SCRIPT, tiny, str(tmp_path / "out")]
    ran = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": roots}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    state, error, step, summary = json.loads(ran.stdout.splitlines()[-1])
    assert (state, error, step["step"], step["mastered"]) == ("done", None, 2, 0)
    assert summary["in_dist"] >= 0 and "equations" in step
