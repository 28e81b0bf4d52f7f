"""Each kind of figure shows what `export` says."""

from statistics import fmean

import pytest

from curricle import InputError
from curricle.api.results import export, figure
from curricle.folder.records import Folder
from curricle.results.study import FolderStudy
from curricle_dashboards.figures.kinds import FIGURES, chart
from curricle_datasets.catalog import open_dataset
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import DatasetSettings

from tests.support.synthetic import BASE, build, chance, generator
from tests.support.tables import drawn, rows

HOSTILE = "_<script>alert(1)</script> $\\oops{$ | 5% \u6570"
GRID = {"curriculum": ["standard", "up_to_diff"], "capo.switch": [0, 0.5], "seed": [0, 1, 2, 3]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def unlucky(trial):
        return trial.name == "standard capo.switch=0.5 seed=3"

    return build(
        tmp_path_factory.mktemp("report") / "out",
        GRID,
        {"eval": {"every": 2, "benchmarks": ["amc23", "aime24"]}, "dataset": BASE["dataset"] | {"eval_size": 50}},
        chance(lambda trial: 3.0 * trial.name.startswith("up_to_diff")),
        reached=lambda trial: 1 if unlucky(trial) else None,
        failed=lambda trial: unlucky(trial) and f"out of memory {HOSTILE}",
        text=f"completion {HOSTILE}",
        name=HOSTILE,
        rules=[{"when": {"curriculum": "up_to_diff"}, "set": {"label": HOSTILE}}],
    ).root


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    def answer(trial, step, eval_set, difficulty):
        return generator(trial.id, step).random((len(difficulty), 6)) < 0.1 + 0.05 * step

    grid = {"algorithm": ["zero_shot", "grpo"], "curriculum": ["standard", "up_to_diff"]}
    return build(
        tmp_path_factory.mktemp("sampled") / "out", grid, {"eval": {"samples": 6, "temperature": 1}}, answer
    ).root


def points(folder, kind, where=(), **options):
    """Returns a figure's points by panel and series."""
    panels = chart(FolderStudy([Folder(folder)], where), kind, **options).panels
    return {panel.title: {series.look.name: series.points for series in panel.series} for panel in panels}


def percent(row, name):
    return pytest.approx(tuple(100 * row[name + end] for end in ("", "_low", "_high")))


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
def test_every_kind_is_saved_whatever_its_names_hold(folder, sampled, tmp_path, kind):
    suffix, start = [(".pdf", b"%PDF"), (".svg", b"<?xml"), (".png", b"\x89PNG")][list(FIGURES).index(kind) % 3]
    color = None if kind == "pass_at_k" else "label"
    content = figure(
        sampled if kind == "pass_at_k" else folder, kind, tmp_path / f"figure{suffix}", color=color
    ).read_bytes()
    assert content.startswith(start)
    assert b"<script" not in content


def test_a_figure_with_nothing_to_show_says_why(folder, tmp_path):
    with pytest.raises(InputError, match="two or more values"):
        figure(folder, "switch", tmp_path / "figure.png", where=["capo.switch=0"])
    with pytest.raises(InputError, match="There are: accuracy"):
        figure(folder, "pie", tmp_path / "figure.png")


def test_bars_have_the_gap_and_the_model_zero_shot(sampled):
    panels = points(sampled, "bars")
    zero_shot, *trained = rows(sampled, "summary")
    assert list(panels) == ["in distribution", "out of distribution", "gap (in - out)"]
    for split, bars in zip(("in_dist", "ood", "gap"), panels.values(), strict=True):
        expected = {"zero-shot": zero_shot} | {row["curriculum"]: row for row in trained}
        assert bars == {name: {0: percent(row, split)} for name, row in expected.items()}


def test_a_curve_is_the_mean_of_the_seeds_that_reached_each_step(folder):
    where = ["capo.switch=0.5", "curriculum=standard"]
    (line,) = points(folder, "curve", where, measure="format_rate", on=["ood"])["out of distribution"].values()
    means = {step: rows(folder, "summary", where=where, step=step, measure="format_rate")[0] for step in (0, 2, 4)}
    assert [row["seeds"] for row in means.values()] == [4, 3, 3]
    assert line == {step: percent(row, "ood") for step, row in means.items()}
    levels = points(folder, "curve", where, color="difficulty")[""]
    for row in rows(folder, by=["curriculum"], where=where, step=2):
        assert levels[f"difficulty {row['difficulty']}"][2] == percent(row, "accuracy")


def test_a_curve_by_epoch_averages_trials_at_their_own_steps(tmp_path):
    base = {"dataset": BASE["dataset"] | {"train_size": 4}, "train": {"epochs": 2}, "eval": {"every": "epoch"}}
    root = build(tmp_path / "out", {"train.batch_size": [2, 4]}, base).root
    (line,) = points(root, "curve", by=["algorithm"], on=["d3"], x="epoch")["d3"].values()
    level = [row for row in rows(root) if row["difficulty"] == 3]
    assert {row["step"] for row in level if row["epoch"] == 1} == {2, 4}
    means = {epoch: 100 * fmean(row["accuracy"] for row in level if row["epoch"] == epoch) for epoch in (0, 1, 2)}
    assert {epoch: point[0] for epoch, point in line.items()} == pytest.approx(means)


def test_a_curve_takes_a_training_metric(folder):
    curves = points(folder, "curve", measure="train/reward", color="capo_switch")
    assert curves == points(folder, "reward") and len(curves) == 2


def test_pass_at_k_is_drawn_for_each_k_as_exported(sampled):
    line = points(sampled, "pass_at_k")["out of distribution"]["up_to_diff"]
    means = {k: rows(sampled, "summary", measure=f"pass@{k}")[-1] for k in (1, 2, 4, 6)}
    assert line == {k: percent(row, "ood") for k, row in means.items()}


def test_problems_are_measured_in_the_tokens_of_the_sweeps_model_or_else_in_words(folder, tiny, tmp_path):
    from transformers import AutoTokenizer

    words = chart(FolderStudy([Folder(folder)]), "problem_length")
    assert words.y == "words" and "--tokenizer" in words.note
    root = build(tmp_path / "out", {"seed": [0]}, {"model": tiny}).root
    asked = [row["problem"] for row in FolderStudy([Folder(root)]).lengths().to_pylist()]
    assert points(root, "problem_length")["linear_depth"]["problem"][1][0] == fmean(asked[:20])
    dataset = open_dataset(DatasetSettings(**BASE["dataset"]))
    prompts = [GRADERS[dataset.grader].template.replace("{problem}", own.problem) for own in dataset.evaluation()]
    assert asked == list(map(len, AutoTokenizer.from_pretrained(tiny)(prompts, add_special_tokens=False)["input_ids"]))


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        ("accuracy", {"on": ["ood"]}, "--on: the figure `accuracy` does not take it"),
        ("bars", {"on": ["d9"]}, "--on d9: these trials have results on in_dist, ood, gap, d1"),
        ("curve", {"x": "time"}, "expected step or epoch"),
        ("curve", {"measure": "rewards"}, "Their training metrics are loss"),
        ("curve", {"step": 2}, "shows every step"),
        ("pass_at_k", {}, "Set eval.samples"),
        ("problem_length", {"tokenizer": "."}, "its tokenizer.json cannot be read"),
    ],
)
def test_a_wrong_option_is_refused_with_what_would_do(folder, tmp_path, kind, options, said):
    with pytest.raises(InputError, match=said):
        figure(folder, kind, tmp_path / "figure.png", **options)
