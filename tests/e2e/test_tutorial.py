"""The tutorial's commands print what its page shows, with the real model that it names."""

import re

import pytest
from manual.tutorial import PAGE, follow

import curricle

pytestmark = pytest.mark.papers


def without_figures(page):
    """Another CPU rounds differently, and so samples differently. What is planned must be equal to the letter."""
    planned, _, trained = page.partition("## 4. Run it")
    trained = re.sub(r"\\textbf\{([^}]*)\}", r"\1", trained)
    return planned, re.sub(r"[-+<$]*\d+(\.\d+)?", "N", trained).split()


def test_the_tutorial_prints_what_it_shows(tmp_path):
    assert without_figures(follow(tmp_path)) == without_figures(PAGE.read_text())
    rows = {row["label"]: row for row in curricle.compare(tmp_path / "runs/study", "label=Untrained").to_pylist()}
    assert rows["SFT"]["verdict"] == "higher" and rows["SFT"]["difference"] > 0.4
    assert rows["GRPO"]["verdict"] == "within noise"
