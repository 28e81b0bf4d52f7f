"""Figures, from folders with made-up results."""

import pytest

from curricle import InputError
from curricle.api.results import export, figure
from curricle_dashboards.figures.kinds import FIGURES

from tests.support.synthetic import BASE, build, chance
from tests.support.tables import drawn

HOSTILE = "_<script>alert(1)</script> $\\oops{$ | 5% \u6570"
GRID = {"curriculum": ["standard", "up_to_diff"], "capo.switch": [0, 0.5], "seed": [0, 1, 2, 3]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def unlucky(trial):
        return trial.name == "standard capo.switch=0.5 seed=3"

    return build(
        tmp_path_factory.mktemp("report") / "out",
        GRID,
        {"eval": {"benchmarks": ["amc23", "aime24"]}, "dataset": BASE["dataset"] | {"eval_size": 50}},
        chance(lambda trial: 3.0 * trial.name.startswith("up_to_diff")),
        reached=lambda trial: 1 if unlucky(trial) else None,
        failed=lambda trial: unlucky(trial) and f"out of memory {HOSTILE}",
        text=f"completion {HOSTILE}",
        name=HOSTILE,
        rules=[{"when": {"curriculum": "up_to_diff"}, "set": {"label": HOSTILE}}],
    ).root


def test_accuracy_is_drawn_as_exported_with_the_training_range_marked(folder):
    panels, note = drawn(folder, "accuracy")
    assert list(panels) == ["capo_switch=0", "capo_switch=0.5"]
    lines = {line.get_gid(): line for line in panels["capo_switch=0"].lines}
    means = export(folder, by=["curriculum"], where=["capo.switch=0", "curriculum=up_to_diff"])["accuracy"]
    assert list(lines["up_to_diff"].get_ydata()) == pytest.approx([100 * mean for mean in means.to_pylist()])
    (band,) = panels["capo_switch=0"].patches
    assert (band.get_x(), band.get_width()) == (0.5, 2)
    assert "step 0" in lines
    assert "1 failed" in note


def test_a_value_keeps_its_colour_whatever_is_selected(folder):
    def colour(kind, where):
        panels, _ = drawn(folder, kind, where, color="capo_switch")
        return {line.get_color() for axes in panels.values() for line in axes.lines if line.get_gid() == name}

    name = "capo_switch=0.5"
    assert colour("accuracy", []) == colour("reward", ["capo.switch=0.5"]) != set()


def test_curves_mark_the_switch_and_say_what_they_average(folder):
    panels, note = drawn(folder, "entropy", by=["capo_switch"])
    assert [line.get_xdata()[0] for line in panels[""].lines if line.get_linestyle() == ":"] == [2.5]
    assert "Averaged over curriculum (2)" in note


@pytest.mark.slow
@pytest.mark.parametrize("kind", FIGURES)
def test_every_kind_is_saved_whatever_its_names_hold(folder, tmp_path, kind):
    suffix, start = [(".pdf", b"%PDF"), (".svg", b"<?xml"), (".png", b"\x89PNG")][list(FIGURES).index(kind) % 3]
    content = figure(folder, kind, tmp_path / f"figure{suffix}", color="label").read_bytes()
    assert content.startswith(start)
    assert b"<script" not in content


def test_a_figure_with_nothing_to_show_says_why(folder, tmp_path):
    with pytest.raises(InputError, match="two or more values"):
        figure(folder, "switch", tmp_path / "figure.png", where=["capo.switch=0"])
    with pytest.raises(InputError, match="There are: accuracy"):
        figure(folder, "pie", tmp_path / "figure.png")
