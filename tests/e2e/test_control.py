"""The positive control: a real effect is found, and a false one is not."""

import shlex
import shutil

import pytest

import curricle
from curricle.cli import main

from tests.conftest import ROOT
from tests.support.inline import inline

pytestmark = pytest.mark.papers


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("control") / "out"
    with inline():
        assert curricle.run("control", out=out).exit_status == 0
    return out


def accuracies(out, step, level):
    rows = curricle.export(out, step=step).to_pylist()
    return [(row["label"] or row["algorithm"], row["accuracy"]) for row in rows if row["difficulty"] == level]


def test_every_algorithm_learns_what_its_warm_start_could_only_guess(out):
    assert max(accuracy for level in (2, 6) for _, accuracy in accuracies(out, 0, level)) < 0.15
    learnt = {name: accuracy for name, accuracy in accuracies(out, "final", 2) if name != "hardest"}
    del learnt["nsr"]
    assert len(learnt) == 2 + 8 and min(learnt.values()) > 0.7


def test_nsr_learns_with_some_seed(out, tmp_path):
    # It does not settle, so where one seed ends depends on the CPU's rounding.
    wider = shutil.copytree(out, tmp_path / "out")
    grid = "grid={curriculum: [up_to_diff], algorithm: [nsr], seed: [0, 1, 2, 3, 4]}"
    with inline():
        assert curricle.run("control", [grid], out=wider).exit_status == 0
    rows = curricle.export(wider, step="final", where=["algorithm=nsr"]).to_pylist()
    assert len(rows) == 5 * 3 and max(row["accuracy"] for row in rows) > 0.4


def test_the_hardest_level_alone_fails_and_other_seeds_make_no_difference(out):
    rows = curricle.compare(out, "label=curriculum", where=["algorithm=grpo"], on=["d6"]).to_pylist()
    assert {row["label"]: row["verdict"] for row in rows} == {"hardest": "lower", "placebo": "within noise"}
    assert rows[0]["difference"] < -0.7


def test_the_trials_that_never_earned_a_reward_are_warned_of(out):
    for trial in curricle.status(out, where=["label=curriculum,hardest"]):
        assert any("no gradient" in warning for warning in trial.warnings) == ("hardest" in trial.name), trial


def test_the_manuals_command_gives_both_verdicts(out, capsys):
    (command,) = [line for line in (ROOT / "docs/control.md").read_text().splitlines() if "curricle compare" in line]
    with pytest.raises(SystemExit, match="0"):
        main([str(out) if word == "runs/control" else word for word in shlex.split(command)[1:]])
    said = capsys.readouterr().out
    assert "lower" in said and "within noise" in said
