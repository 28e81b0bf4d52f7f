"""The manual's command for each figure and table of the two papers, on made-up results of the ready sweeps."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import yaml

from curricle.cli import main

from tests.conftest import ROOT
from tests.support.gui_folders import SPOTS, STEPS, play, screens
from tests.support.screens import record, write_parquet
from tests.support.synthetic import build

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "figures.md").read_text().partition("## The papers'")[2]
ROWS = re.findall(r"^\| ((?:Figure|Table|Appendix)[^:]*):.*? \| `?(\w+)`? \| (.*) \|$", PAGE, re.MULTILINE)
COMMANDS = [(sweep, command) for _, sweep, cell in ROWS for command in re.findall("`curricle ([^`]+)`", cell)]
MODELS = ["Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B"]


def text_sweep(root, name):
    """The ready sweep with few problems and steps. The curriculum paper's keeps two models and one task."""
    document = yaml.safe_load((ROOT / "sweeps" / f"{name}.yaml").read_text())
    base, grid, rules = document["base"], document["grid"], document.get("rules", [])
    if name == "curriculum_limits":
        task = {"name": "linear_depth", "train_levels": "1-2", "eval_levels": "1-4", "train_size": 128, "eval_size": 4}
        base["dataset"], rules = task, [rule for rule in rules if "dataset" not in rule["when"]]
        grid = {"model": MODELS, "algorithm": grid["algorithm"], "curriculum": ["standard", "up_to_diff"]}
        base["curriculum"]["epochs_per_phase"] = 1
    else:
        base["train"] = {"max_steps": 10, "batch_size": 4}
    return build(root, grid, base, rules=rules).root


def gui_sweep(root):
    steps = write_parquet(root.with_name("steps.parquet"), screens(row for row, _ in STEPS))
    spots = screens(record() | {"group": group, "ui_type": kind} for group, kind, _ in SPOTS)
    files = {"omniact_web": steps, "screenspot_pro": write_parquet(root.with_name("spots.parquet"), spots)}
    base = {"dataset": {"name": "find_control", "eval_levels": 0, "eval_size": 1}}
    base["eval.benchmarks"] = [{"name": name, "path": str(path)} for name, path in files.items()]
    return play(root, base, {"capo.switch": [0, 0.3]})


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("papers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        yield cache(lambda name: gui_sweep(root / name) if name == "capo_gui" else text_sweep(root / name, name))


def test_every_figure_and_table_has_a_command():
    limits = ["Tables 1 and 2", *(f"Figure {number}" for number in range(1, 15))]
    capo = ["Table 1", "Table 2", "Table 3", "Appendix C", "Figure 3", "Figure 4", "Figure 5"]
    assert [name for name, _, cell in ROWS if "`curricle " in cell] == limits + capo


@pytest.mark.parametrize(("sweep", "command"), COMMANDS)
def test_a_command_makes_its_figure_or_table(sweep, command, folder_of, request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = [str(folder_of(sweep)) if word == "DIR" else word for word in shlex.split(command)]
    if "--tokenizer" in words:
        words[words.index("--tokenizer") + 1] = request.getfixturevalue("tiny")
    with pytest.raises(SystemExit) as ending:
        main(words)
    said = capsys.readouterr()
    assert ending.value.code == 0, said.err
    if "-o" not in words:
        assert '"trace"' in said.out
    else:
        assert (b"%PDF" if words[0] == "figure" else b"\\toprule") in Path(words[-1]).read_bytes()
