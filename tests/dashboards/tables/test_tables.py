"""Tables and comparisons, read from folders with made-up results."""

import csv
import io
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from curricle import InputError
from curricle.api.results import compare, export
from curricle.api.summary import print_summary
from curricle.cli import app
from curricle.folder.records import Folder

from tests.support.synthetic import BASE, build, chance
from tests.support.tables import rows

GRID = {"curriculum": ["standard", "up_to_diff"], "algorithm": ["sft", "grpo"], "seed": [0, 1, 2]}


def effect(trial):
    """Only one curriculum under one algorithm helps."""
    return 3.0 * trial.name.startswith("up_to_diff grpo")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    base = {"dataset": BASE["dataset"] | {"eval_size": 100}}
    return build(tmp_path_factory.mktemp("results") / "out", GRID, base, chance(effect)).root


def test_levels_has_every_step_and_is_the_same_wherever_the_folder_is(folder, tmp_path):
    table = export(folder)
    assert table.column_names[:17] == [
        *("trial", "model", "dataset", "curriculum", "algorithm", "capo_switch", "seed", "step", "epoch", "eval_set"),
        *("difficulty", "split", "n", "accuracy", "response_length", "format_rate", "truncated_rate"),
    ]
    assert len(table) == 12 * 3 * 4
    assert all(row["accuracy_low"] < row["accuracy_high"] for row in table.to_pylist())
    shutil.copytree(folder, tmp_path / "moved")
    printed = [CliRunner().invoke(app, ["export", str(path)]).stdout for path in (folder, tmp_path / "moved")]
    assert printed[0] == printed[1]
    assert len(list(csv.DictReader(io.StringIO(printed[0])))) == len(table)


@pytest.mark.parametrize(("measure", "step"), [("accuracy", None), ("response_length", 2), ("truncated_rate", "4")])
def test_a_summary_is_the_mean_over_levels_and_seeds_beside_step_0(folder, measure, step):
    where = ["curriculum=standard", "algorithm=sft"]
    (row,), levels = rows(folder, "summary", where=where, measure=measure, step=step), rows(folder, where=where)

    def mean(step, split):
        return np.mean([level[measure] for level in levels if (level["step"], level["split"]) == (step, split)])

    inside, outside = mean(int(step or 4), "in_dist"), mean(int(step or 4), "ood")
    assert (row["in_dist"], row["ood"], row["gap"]) == pytest.approx((inside, outside, inside - outside))
    assert (row["step0_ood"], row["seeds"]) == pytest.approx((mean(0, "ood"), 3))
    assert row["ood_low"] < row["ood"] < row["ood_high"]


def test_arms_are_averaged_only_on_request_and_then_it_says_so(folder):
    apart, together = rows(folder, "summary"), rows(folder, "summary", by=["curriculum"])
    assert len(apart) == 4
    assert together[1]["ood"] == pytest.approx((apart[2]["ood"] + apart[3]["ood"]) / 2)
    assert together[1]["pooled"] == "algorithm (2)"


def test_a_pivot_gives_each_value_its_columns(folder):
    long, wide = rows(folder, "summary"), rows(folder, "summary", pivot="curriculum")
    assert [row["up_to_diff ood"] for row in wide] == [row["ood"] for row in long[2:]]
    by_level = rows(folder, by=["curriculum"], where=["algorithm=sft"], pivot="difficulty")
    assert (by_level[0]["1"] + by_level[0]["2"]) / 2 == pytest.approx(long[0]["in_dist"])
    assert len(rows(folder, step="final", pivot="difficulty")) == 12


def test_a_table_narrows_to_what_a_paper_has_room_for(folder):
    table = export(folder, "summary", pivot="curriculum", columns=["ood"], intervals=False)
    assert table.column_names == ["algorithm", "standard", "up_to_diff", "seeds", "missing"]
    narrow = export(folder, "summary", columns=["gap"])
    assert narrow.column_names[2:] == ["gap", "gap_low", "gap_high", "seeds", "missing"]


def test_training_and_samples_have_a_row_for_each_step_and_completion(folder):
    training = rows(folder, "training", where=["seed=0", "curriculum=standard"])
    assert [(row["step"], row["reward"] is None) for row in training] == [
        (step, sft) for sft in (True, False) for step in (1, 2, 3, 4)
    ]
    assert [row["trials"] for row in rows(folder, "training", by=["algorithm"], step="final")] == [6, 6]
    samples = export(folder, "samples", where=["seed=0"])
    assert (len(samples), samples["step"].unique().to_pylist()) == (4 * 400, [4])


def test_compare_finds_the_effect_where_it_is_and_nowhere_else(folder):
    found = compare(folder, "curriculum=standard", on=["ood"]).to_pylist()
    assert {row["algorithm"]: row["verdict"] for row in found} == {"sft": "within noise", "grpo": "higher"}
    ood = {(row["curriculum"], row["algorithm"]): row["ood"] for row in rows(folder, "summary")}
    assert found[1]["difference"] == pytest.approx(ood["up_to_diff", "grpo"] - ood["standard", "grpo"])
    assert found[1]["p_holm"] == pytest.approx(2 * found[1]["p"])
    assert found[0]["detectable"] > found[0]["difference_high"] - found[0]["difference"]


def test_compare_says_when_there_is_one_seed_only(folder):
    said = CliRunner().invoke(app, ["compare", str(folder), "--baseline", "algorithm=sft", "--where", "seed=1"]).stdout
    assert "higher, one seed only" in said
    assert "another seed could undo them" in said


def test_problems_are_paired_across_prompts_and_their_samples_count_once(tmp_path):
    def answer(trial, step, eval_set, difficulty):
        right = np.arange(len(difficulty)) % 2 == 0
        right[1] = bool(step) and trial.config["algorithm"]["name"] == "grpo"
        return np.repeat(right[:, None], 8, axis=1)

    rules = [{"when": {"algorithm": "grpo"}, "set": {"prompt.system": "Think."}}]
    folder = build(tmp_path / "out", {"algorithm": ["sft", "grpo"]}, answer=answer, rules=rules)
    assert len({trial.eval_sets[0].key for trial in folder.trials()}) == 2
    (row,) = compare(folder.root, "algorithm=sft", on=["in_dist"]).to_pylist()
    assert (row["difference"], row["problems"]) == (1 / 40, 40)
    assert row["difference_high"] == pytest.approx(1 / 40 + 2.024 / 40, abs=1e-4)


def test_an_untrained_baseline_serves_every_seed_and_switch_point(tmp_path):
    grid = {"algorithm": ["zero_shot", "grpo"], "capo.switch": [0, 0.5], "seed": [1, 2]}
    root = build(tmp_path / "out", grid).root
    found = compare(root, "algorithm=zero_shot", on=["ood"]).to_pylist()
    assert [(row["capo_switch"], row["seeds"]) for row in found] == [(0, 2), (0.5, 2)]
    assert compare(root, "capo.switch=0")["algorithm"].to_pylist() == ["grpo", "grpo"]


def test_failed_and_unfinished_trials_are_named_and_never_counted_as_final(tmp_path, capsys):
    def cut(trial):
        return 2 if trial.name == "up_to_diff seed=0" or "down" in trial.name else None

    grid = {"curriculum": ["standard", "up_to_diff", "down_to_diff"], "seed": [0, 1]}
    folder = build(
        tmp_path / "out", grid, reached=cut, failed=lambda trial: cut(trial) and "up" in trial.name and "OOM"
    )
    assert [(row["seeds"], row["missing"], row["ood"] is None) for row in rows(folder.root, "summary")] == [
        (2, None, False),
        (1, "1 failed", False),
        (0, "2 stopped", True),
    ]
    assert [row["seeds"] for row in rows(folder.root, "summary", step=2)] == [2, 2, 2]
    last = compare(folder.root, "curriculum=standard").to_pylist()[-1]
    assert (last["verdict"], last["missing"]) == ("no results", "2 stopped")
    print_summary(folder.root, [trial.id for trial in folder.trials()])
    assert capsys.readouterr().out.count(" 2/4 ") == 3


def test_folders_are_read_as_one_without_pooling_what_differs(tmp_path):
    first = build(tmp_path / "a", {"seed": [0, 1]}).root
    more = build(tmp_path / "b", {"seed": [1, 2]}).root
    faster = build(tmp_path / "c", {"seed": [3]}, {"train": BASE["train"] | {"lr": 0.5}}).root
    assert [(row["train.lr"], row["seeds"]) for row in rows([first, more, faster], "summary")] == [(1e-6, 3), (0.5, 1)]


def test_compare_names_the_other_settings_that_differ(tmp_path):
    rules = [{"when": {"curriculum": "up_to_diff"}, "set": {"train.lr": 0.5}}]
    root = build(tmp_path / "out", {"curriculum": ["standard", "up_to_diff"]}, rules=rules).root
    assert set(compare(root, "curriculum=standard")["also_differs"].to_pylist()) == {"train.lr"}


def test_compare_says_when_two_sides_answered_different_problems(tmp_path):
    first = build(tmp_path / "a", {"curriculum": ["standard"]}).root
    second = build(tmp_path / "b", {"curriculum": ["up_to_diff"]}, {"dataset": BASE["dataset"] | {"eval_size": 9}}).root
    (row,) = compare([first, second], "curriculum=standard", on=["ood"]).to_pylist()
    assert (row["problems"], row["also_differs"]) == (2 * 20 + 2 * 9, "problems (unpaired)")


def test_superseded_trials_appear_only_on_request(tmp_path):
    build(tmp_path / "out", {"seed": [0, 1]})
    root = build(tmp_path / "out", {"seed": [0]}, {"train": BASE["train"] | {"lr": 0.5}}).root
    assert "superseded" not in export(root).column_names
    assert [row["seeds"] for row in rows(root, "summary")] == [1]
    assert [(row["superseded"], row["seeds"]) for row in rows(root, "summary", superseded=True)] == [
        (False, 1),
        (True, 2),
    ]


def test_a_validation_set_is_never_a_result(tmp_path, monkeypatch):
    root = build(tmp_path / "out", {"seed": [0]}, {"eval": {"benchmarks": ["amc23"]}}).root
    (trial,) = Folder(root).trials()
    validated = replace(trial, eval_sets=(trial.eval_sets[0], replace(trial.eval_sets[1], kind="validation")))
    monkeypatch.setattr(Folder, "trials_of", lambda *_: [validated])
    for table in ("levels", "samples"):
        assert export(root, table)["eval_set"].unique().to_pylist() == ["linear_depth"]


CAPO = {  # Table 1 of the paper, for Qwen2.5-Math-7B
    "CoT": (13.3, 42.5, 50.8, 77.8, 22.5, 27.8, 42.7),
    "GRPO": (16.7, 52.5, 75.2, 86.5, 29.4, 36.9, 44.8),
    "GRPO+CAPO": (20.0, 65.0, 76.8, 88.9, 33.1, 39.7, 46.3),
    "PPO": (26.7, 52.5, 71.0, 80.9, 34.2, 34.1, 41.1),
    "PPO+CAPO": (30.0, 57.5, 72.6, 85.2, 37.9, 37.8, 41.7),
}
SIZES = {"aime24": 30, "amc23": 40, "math500": 500, "gsm8k": 1319, "minerva": 272, "olympiadbench": 675}
SIZES |= {"college_math": 2818}


def test_benchmarks_gives_the_averages_and_gains_of_the_capo_paper(tmp_path):
    def answer(trial, step, eval_set, difficulty):
        scores = dict(zip(SIZES, CAPO[trial.config["label"] if step else "CoT"], strict=True))
        return np.arange(len(difficulty)) < round(len(difficulty) * scores.get(eval_set.name, 90) / 100)

    rules = [{"when": {"algorithm": "zero_shot"}, "set": {"label": "CoT"}}] + [
        {"when": {"algorithm": name, "capo.switch": switch}, "set": {"label": name.upper() + "+CAPO" * bool(switch)}}
        for name in ("grpo", "ppo")
        for switch in (0, 0.5)
    ]
    benchmarks = [*({"name": name, "size": size} for name, size in SIZES.items()), "arc_challenge", "gpqa_diamond"]
    grid = {"algorithm": ["zero_shot", "grpo", "ppo"], "capo.switch": [0, 0.5]}
    root = build(tmp_path / "out", grid, {"eval": {"benchmarks": benchmarks}}, answer, rules=rules).root

    def points(table, column):
        return {row["label"]: round(100 * row[column], 1) for row in table if row[column] is not None}

    table = rows(root, "benchmarks", baseline="capo.switch=0", out=tmp_path / "table.tex")
    assert points(table, "average_math") == {
        "CoT": 39.6,
        "GRPO": 48.9,
        "GRPO+CAPO": 52.8,
        "PPO": 48.6,
        "PPO+CAPO": 51.8,
    }
    assert points(table, "average_math_gain") == {"GRPO+CAPO": 4.0, "PPO+CAPO": 3.2}
    assert set(points(table, "average_multiple_choice").values()) == {90}
    assert r"\textbf{52.8}" in (tmp_path / "table.tex").read_text()
    six = rows(root, "benchmarks", baseline="label=CoT", averages={"six": list(SIZES)[:6]})  # its Table 3
    assert (points(six, "six")["GRPO+CAPO"], points(six, "six")["CoT"]) == (53.9, 39.1)
    assert points(six, "six_gain")["GRPO+CAPO"] == 14.8


def test_a_run_ends_with_each_trial_beside_step_0(folder, capsys):
    trials = Folder(folder).trials()[:2]
    print_summary(folder, [trial.id for trial in trials])
    header, start, *finals = (line.split() for line in capsys.readouterr().out.splitlines()[1:5])
    assert header == ["step", "d1", "d2", "d3", "d4", "in_dist", "ood", "gap", "format"]
    for cells, trial, step in zip([start, *finals], [trials[0], *trials], (0, 4, 4), strict=True):
        levels = rows(folder, where=[f"trial={trial.id}"], step=step)
        assert cells[-9:-4] == [str(step), *(f"{100 * level['accuracy']:.0f}" for level in levels)]


def test_a_folder_with_no_results_gives_empty_tables(tmp_path, capsys):
    folder = build(tmp_path / "out", {"curriculum": ["standard", "up_to_diff"]}, reached=lambda trial: -1)
    for table in ("levels", "training", "samples"):
        assert len(export(folder.root, table, out=tmp_path / "table.md")) == 0
    assert [row["missing"] for row in rows(folder.root, "summary")] == ["1 stopped"] * 2
    print_summary(folder.root, [trial.id for trial in folder.trials()])
    assert capsys.readouterr().out == "No trial has been evaluated yet.\n"


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        (export, {"table": "level"}, "expected one of levels"),
        (export, {"table": "benchmarks"}, "no benchmarks"),
        (export, {"out": "table.doc"}, "ends in .csv"),
        (export, {"out": "no/such/table.csv"}, "folder that exists"),
        (export, {"step": 3}, "0, 2, 4"),
        (export, {"step": "last"}, "expected a number"),
        (export, {"table": "summary", "step": "all"}, "one step"),
        (export, {"measure": "speed"}, "accuracy, response_length"),
        (export, {"by": ["colour"]}, "no such axis"),
        (export, {"table": "summary", "pivot": "seed"}, "curriculum, algorithm"),
        (export, {"averages": {"all": ["aime24"]}}, "these benchmarks"),
        (export, {"table": "summary", "columns": ["odd"]}, "in_dist, ood, gap"),
        (compare, {"baseline": ()}, "is needed"),
        (compare, {"baseline": "standard"}, "one value for each axis"),
        (compare, {"baseline": "curriculum=easy"}, "standard, up_to_diff"),
        (compare, {"baseline": "seed=0"}, "noise"),
        (compare, {"baseline": "model=acme/small"}, "no trial differs"),
        (compare, {"baseline": "algorithm=sft", "on": ["d9"]}, "in_dist, ood, gap, d1"),
    ],
)
def test_a_bad_request_is_explained(folder, verb, options, message):
    with pytest.raises(InputError, match=message):
        verb(folder, **options)


def test_damaged_completions_are_named(tmp_path):
    root = build(tmp_path / "out", {"seed": [0]}).root
    for path in root.glob("evals/*.parquet"):
        path.write_bytes(b"PAR1")
    assert len(export(root)) == 12
    with pytest.raises(InputError, match="damaged"):
        export(root, "summary")


@pytest.mark.slow
def test_reading_loads_only_what_it_needs_and_writes_nothing(folder, tmp_path):
    script = """if True:
        import sys, curricle.cli
        from curricle.api.results import compare, export, report
        assert not {"pyarrow", "scipy", "matplotlib", "jinja2"} & set(sys.modules)
        export(sys.argv[1], "summary"), compare(sys.argv[1], "algorithm=sft"), report(sys.argv[1], sys.argv[2])
        assert not {"torch", "ray", "mlflow"} & set(sys.modules)
    """
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
    subprocess.run([sys.executable, "-c", script, folder, tmp_path / "report.html"], check=True)
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))} == before
