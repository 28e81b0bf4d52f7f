"""A study from a notebook: a dict for a sweep, and a reward from a cell."""

import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import curricle
from curricle import InputError
from curricle.api.notebook import teach_notebook
from curricle.sweep import cells

from tests.support.inline import inline
from tests.support.synthetic import build

HELPERS = """
import re
import os.path
from math import sqrt as root
import curricle

LETTERS, SCALE, completion = re.compile("[a-z]"), {"full": 2.0, "of": {"b", "a"}}, object()

def count(text):
    return len([found for found in LETTERS.findall(os.path.basename(text))])
"""
REWARD = """
@curricle.reward("wordy", template="Say {problem}")
def wordy(completion, answer, truncated):
    return curricle.Grade(True, True, min(1, root(count(completion)) / SCALE["full"]), metrics={"mine": 7})
"""


def sweep(model="org/small", **base):
    data = {"name": "linear_depth", "grader": "wordy", "train_levels": 1, "eval_levels": 1, "eval_size": 2}
    own = {"model": model, "dataset": data, "train": {"batch_size": 2, "max_steps": 1}, "rollout.max_tokens": 4}
    return {"name": "mine", "base": own | base}


def trial_id():
    return curricle.plan(sweep()).trials[0].id


@pytest.fixture
def cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setattr(cells, "_defined", {})
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()

    def run(*sources):
        for source in sources:
            shell.run_cell(source).raise_error()
        return shell

    yield run
    InteractiveShell.clear_instance()


def test_a_reward_from_a_cell_trains_and_the_folder_resumes_without_the_notebook(cell, tiny, tmp_path):
    cell(HELPERS, REWARD)
    with inline():
        result = curricle.run(sweep(Path(tiny)))
    assert result.folder == tmp_path / "runs" / "mine"
    assert [(trial.state, trial.accuracy) for trial in curricle.status(result.folder)] == [("done", {"in_dist": 1})]
    assert curricle.export(result.folder, "summary", measure="mine").to_pylist()[0]["in_dist"] == 7
    cells._defined.clear()
    (tmp_path / "cache").rename(tmp_path / "gone")
    with inline() as jobs:
        assert curricle.resume(result.folder, ["grid.seed=[0, 1]"]).exit_status == 0
    assert jobs.steps == 1


def test_the_id_follows_the_code_and_the_values_that_the_reward_uses(cell):
    cell(HELPERS, REWARD)
    first = trial_id()
    cell("unused = 3", "# the same again\n" + REWARD)
    assert trial_id() == first
    cell("SCALE['full'] = 3.0")
    second = trial_id()
    cell("def count(text):\n    return len(text)")
    assert len({first, second, trial_id()}) == 3


def test_a_script_gives_the_id_that_a_notebook_gives(cell, tmp_path):
    cell(HELPERS, REWARD)
    (tmp_path / "study.py").write_text(f"{HELPERS}{REWARD}\nprint(curricle.plan({sweep()}).trials[0].id)")
    assert subprocess.check_output([sys.executable, "study.py"], text=True).strip() == trial_id()


def test_a_plugin_file_of_the_same_name_wins(cell, tmp_path):
    cell(HELPERS, REWARD)
    (tmp_path / "own.py").write_text(HELPERS + REWARD)
    assert curricle.plan(sweep() | {"plugins": ["own.py"]}).plugins == [str(tmp_path / "own.py")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("SCALE = {'full': object()}", "grader wordy cannot be sent to workers: it uses `SCALE`, a dict"),
        ("count = lambda text: 1", "<lambda> is not a plain function"),
        ("def plain(completion, answer, truncated): return 1\ncurricle.reward('wordy')(plain)", "under its decorator"),
    ],
)
def test_what_cannot_be_written_as_code_is_refused(cell, source, message):
    cell(HELPERS, REWARD, source)
    with pytest.raises(InputError, match=message):
        trial_id()


def test_our_tables_display_with_their_text_as_text_and_other_tables_are_left_alone(cell, tmp_path):
    shown = cell().display_formatter.formatters["text/html"]
    shown.enabled = True
    teach_notebook()
    folder = build(tmp_path / "out", {"seed": [0, 1]}, text="<script>").root
    summary = curricle.export(folder, "summary")
    row = summary.to_pylist()[0]
    assert "<td>{:.1f} [{:.1f}, ".format(100 * row["in_dist"], 100 * row["in_dist_low"]) in shown(summary)
    assert "&lt;script&gt;" in (samples := shown(curricle.export(folder, "samples"))) and "<script>" not in samples
    assert "first 100 of 288 rows" in shown(curricle.plan("curriculum_limits"))
    assert shown(pa.table({"mine": [1]})) is None
    with capture_output() as captured:
        assert curricle.figure(folder, "accuracy", "accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert b64decode(captured.outputs[0].data["image/png"]).startswith(b"\x89PNG")


def test_a_dict_takes_pythons_own_values_and_is_not_changed():
    given = {"base": {"model": "org/small"}, "grid": {"seed": range(2), "train.lr": np.array([1e-5, 1e-4])}}
    assert len(curricle.plan(given, ["base.train.batch_size=2"]).trials) == 4
    assert given["base"] == {"model": "org/small"}
    with pytest.raises(InputError, match="Register a function with its decorator"):
        curricle.plan({"base": {"model": "org/small", "dataset.grader": len}})
