"""Trials and columns that look alike are kept apart."""

import pytest

from curricle import InputError
from curricle.api.results import compare, export

from tests.support.synthetic import build, chance
from tests.support.tables import drawn, rows

CURRICULA = {"curriculum": ["standard", "up_to_diff"]}


def test_an_axis_that_ends_in_high_is_not_taken_for_an_interval(tmp_path):
    root = build(tmp_path / "out", {"algorithm.clip": [0.1, 0.2], "algorithm.clip_high": [0.2, 0.28]}).root
    assert export(root, "summary", intervals=False)["algorithm.clip_high"].to_pylist() == [0.2, 0.28] * 2
    export(root, "summary", out=tmp_path / "table.md")
    assert (tmp_path / "table.md").read_text().splitlines()[3].startswith("| 0.1 | 0.28 | ")


def test_an_average_whose_interval_would_overwrite_benchmarks_is_refused(tmp_path):
    pair = ["androidcontrol_low", "androidcontrol_high"]
    root = build(tmp_path / "out", {"seed": [0]}, {"eval": {"benchmarks": pair}}).root
    with pytest.raises(InputError, match=r"--average androidcontrol: .* another name"):
        export(root, "benchmarks", averages={"androidcontrol": pair})
    (row,) = rows(root, "benchmarks", averages={"android": pair}, intervals=False)
    assert row["android"] == pytest.approx((row[pair[0]] + row[pair[1]]) / 2)


@pytest.mark.parametrize(
    ("changed", "column"),
    [
        ({"benchmarks": ["amc23"], "max_tokens": 50}, "eval.max_tokens"),
        ({"benchmarks": [{"name": "amc23", "temperature": 1}]}, "eval.amc23.temperature"),
    ],
)
def test_trials_that_were_evaluated_differently_are_neither_seeds_nor_fair_rivals(tmp_path, changed, column):
    first = build(tmp_path / "a", {"seed": [0, 1]}, {"eval": {"benchmarks": ["amc23"]}}).root
    second = build(tmp_path / "b", {"seed": [2]}, {"eval": changed}).root
    apart = rows([first, second], "summary")
    assert [row["seeds"] for row in apart] == [2, 1] and apart[0][column] != apart[1][column]
    untrained = build(tmp_path / "c", {"algorithm": ["zero_shot"]}, {"eval": changed}).root
    for baseline in ("algorithm=zero_shot", "algorithm=grpo"):
        assert set(compare([first, untrained], baseline)["also_differs"].to_pylist()) == {column}


def test_a_trial_in_two_folders_is_read_where_it_has_the_most_results(tmp_path):
    plain = build(tmp_path / "a", {"seed": [0]}).root
    wider = build(tmp_path / "b", {"seed": [0]}, {"eval": {"benchmarks": ["amc23"]}}).root
    assert rows([plain, wider], "benchmarks") == rows([wider, plain], "benchmarks") == rows(wider, "benchmarks")


def test_a_baseline_on_one_setting_does_not_excuse_the_rest_of_its_section(tmp_path):
    rules = [{"when": {"algorithm.group_size": 8}, "set": {"algorithm.kl_coef": 0.5}}]
    root = build(tmp_path / "out", {"algorithm.group_size": [4, 8]}, rules=rules).root
    assert set(compare(root, "algorithm.group_size=4")["also_differs"].to_pylist()) == {"algorithm.kl_coef"}


def test_models_with_the_same_last_name_have_their_own_names_and_bars(tmp_path):
    folder = build(tmp_path / "out", {"model": ["one/final", "two/final", "two/other"]} | CURRICULA)
    names = ["one/final", "two/final", "other"]
    assert [trial.name for trial in folder.trials()][::2] == [f"{name} standard" for name in names]
    for axes in drawn(folder.root, "bars")[0].values():
        assert [label.get_text() for label in axes.get_xticklabels()] == names


def test_trials_that_an_axis_does_not_apply_to_stay_out_of_its_control(tmp_path):
    grid = {"algorithm": ["zero_shot", "sft", "grpo"], "capo.switch": [0, 0.5]}
    root = build(tmp_path / "out", grid, {"eval": {"benchmarks": ["amc23"]}}).root
    others, control, capo = rows(root, "benchmarks", by=["capo.switch"], baseline="capo.switch=0")
    assert [row["capo_switch"] for row in (others, control, capo)] == [None, 0, 0.5]
    assert capo["amc23"] - control["amc23"] == pytest.approx(capo["amc23_gain"]) and not control["pooled"]
    assert [row["trials"] for row in rows(root, "training", by=["capo.switch"], step="final")] == [1, 1, 1]
    (axes,) = drawn(root, "accuracy", by=["capo_switch"])[0].values()
    assert {f"capo_switch={value}" for value in ("none", 0, 0.5)} <= {line.get_gid() for line in axes.lines}


def test_a_mean_that_lacks_a_setting_says_so_and_is_never_the_best(tmp_path):
    def fails(trial):
        return "OOM" if trial.name == "weak up_to_diff" else None

    def reached(trial):
        return fails(trial) and 1

    answer = chance(lambda trial: 2 if "strong" in trial.name else -2)
    root = build(tmp_path / "out", {"model": ["a/strong", "a/weak"]} | CURRICULA, None, answer, reached, fails).root
    whole, partial = rows(root, "summary", by=["curriculum"], out=tmp_path / "table.md")
    assert (whole["pooled"], partial["pooled"]) == ("model (2)", "model (1 of 2)") and partial["ood"] > whole["ood"]
    assert "**" not in (tmp_path / "table.md").read_text()
    assert set(compare(root, "curriculum=standard", by=["curriculum"])["pooled"].to_pylist()) == {"model (1 of 2)"}


@pytest.mark.parametrize("key", ["capo_switch", "capo.switch"])
def test_a_switch_given_as_a_step_is_selected_by_the_share_that_tables_show(tmp_path, key):
    root = build(tmp_path / "out", {"capo.switch_step": [0, 2]}).root
    for share in (0, 0.5):
        assert [row["capo_switch"] for row in rows(root, "summary", where=[f"{key}={share}"])] == [share]


@pytest.mark.parametrize("pivot", ["curriculum", "model"])
def test_a_pivot_keeps_each_models_best_in_bold(tmp_path, pivot):
    skill = {"x standard": -4, "x up_to_diff": -2, "y standard": 3, "y up_to_diff": 0}
    answer = chance(lambda trial: skill[trial.name])
    root = build(tmp_path / "out", {"model": ["a/x", "a/y"]} | CURRICULA, None, answer).root
    table = export(root, "summary", pivot=pivot, columns=["ood"], out=tmp_path / "table.md")
    lines = (tmp_path / "table.md").read_text().splitlines()[2:]
    assert [["**" in cell for cell in line.split("|")[2:4]] for line in lines] == [[False, True], [True, False]]
    assert table["seeds"].to_pylist() == [1, 1]
