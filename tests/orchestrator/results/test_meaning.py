"""A size counts distinct problems, `ood` means untrained, and bold means the best whole mean."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curricle.api.results import compare, export
from curricle.results.measures import evaluations
from curricle.tracking.metrics import evaluation_metrics
from curricle_dashboards.analysis.statistics import wilson
from curricle_dashboards.tables.display import display

from tests.support.synthetic import BASE, build, chance, rewrite_trials
from tests.support.tables import rows

CURRICULA = {"curriculum": ["standard", "up_to_diff", "down_to_diff"], "seed": [0, 1]}
KINDS = [0] * 11 + [1, 2, 3] * 3
"""Which of four problems each of a level's 20 is a copy of."""


def with_copies(root, **columns):
    """A folder whose levels ask four problems. `up_to_diff` gets two of them right, and `standard` the first."""

    def answer(trial, step, eval_set, difficulty):
        return np.resize(KINDS, len(difficulty)) <= (step > 0 and trial.name == "up_to_diff")

    build(root, {"curriculum": ["standard", "up_to_diff"]}, answer=answer)
    for path in root.glob("evals/*.parquet"):
        table = pq.read_table(path).to_pydict()
        table["problem"] = [f"Problem{' ' * (1 + index % 2)}{KINDS[index % 20]}" for index in table["index"]]
        own = {name: [value(index) for index in table["index"]] for name, value in columns.items()}
        pq.write_table(pa.table(table | own), path)
    return root


def test_copies_of_a_problem_count_as_one_in_sizes_means_and_tests(tmp_path):
    root = with_copies(tmp_path / "out")
    level = rows(root, step="final", where=["curriculum=up_to_diff"])[0]
    assert (level["n"], level["accuracy"], level["pass_at_k"]) == (4, 0.5, 0.5)
    assert (level["accuracy_low"], level["accuracy_high"]) == pytest.approx(wilson(0.5, 4))
    assert [row["ood"] for row in rows(root, "summary")] == [0.25, 0.5]
    (row,) = compare(root, "curriculum=standard", on=["ood"]).to_pylist()
    assert (row["problems"], row["difference"], row["p"]) == (8, 0.25, 0.5)
    assert len(export(root, "samples")) == 2 * 80


@pytest.mark.parametrize("column", ["image", "answer"])
def test_the_same_words_with_another_image_or_answer_are_another_problem(tmp_path, column):
    root = with_copies(tmp_path / "out", **{column: lambda index: str(index % 20 == 0)})
    assert set(export(root)["n"].to_pylist()) == {5}


def test_a_size_still_counts_distinct_problems_where_only_another_step_has_its_completions(tmp_path):
    root = with_copies(tmp_path / "out")
    for path in root.glob("evals/*-4.*.parquet"):
        path.unlink()
    assert set(export(root)["n"].to_pylist()) == {4}


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """One trial trained on level 1 alone, and one whose warm start had level 2 too, as the first release wrote them."""
    start = {"train_levels": "1-2", "train": {"max_steps": 1, "batch_size": 4}}
    base = {"dataset": BASE["dataset"] | {"train_levels": 1}}
    folder = build(tmp_path_factory.mktemp("warm") / "out", {"warm_start": ["none", start]}, base)
    return rewrite_trials(folder.root, lambda trial: trial | {"train_levels": [1]})


def test_a_level_that_the_warm_start_trained_on_is_not_ood(warm):
    trial = warm.trials()[1]
    levels = rows(warm.root, step="final", where=[f"trial={trial.id}"])
    assert [row["split"] for row in levels] == ["in_dist", "in_dist", "ood", "ood"]
    ood, table = np.mean([row["accuracy"] for row in levels[2:]]), rows(warm.root, "summary")
    assert [row["trained_on"] for row in table] == ["1", "1-2"] and table[1]["ood"] == pytest.approx(ood)
    ((_, eval_set, summary),) = evaluations(warm.store, trial, [trial.steps])
    assert dict(evaluation_metrics(trial, eval_set, summary))["accuracy/ood"] == pytest.approx(ood)


@pytest.mark.parametrize("baseline", ["none", "1-2"])
def test_compare_keeps_to_the_levels_that_mean_the_same_on_both_sides(warm, baseline):
    found = {row["on"]: row for row in compare(warm.root, f"warm_start.train_levels={baseline}").to_pylist()}
    by_level = compare(warm.root, f"warm_start.train_levels={baseline}", on=["d1", "d3", "d4"])["difference"]
    first, *untrained = by_level.to_pylist()
    assert (found["in_dist"]["difference"], found["ood"]["difference"]) == pytest.approx((first, np.mean(untrained)))
    assert found["in_dist"]["also_differs"].endswith("levels (compared on 1)")
    assert found["ood"]["also_differs"].endswith("levels (compared on 3-4)")


def test_compare_says_when_no_level_means_the_same_on_both_sides(tmp_path):
    root = build(tmp_path / "out", {"dataset.train_levels": ["1-2", "1-4"]}).root
    inside, outside = compare(root, "dataset.train_levels=1-2").to_pylist()
    assert (inside["problems"], inside["also_differs"]) == (40, "levels (compared on 1-2)")
    assert (outside["verdict"], outside["also_differs"]) == ("not comparable", "levels (none in common)")


@pytest.fixture(scope="module", params=["OOM", None])
def short(request, tmp_path_factory):
    """`up_to_diff` is the best by far, but one of its seeds failed or stopped. `down_to_diff` is next."""

    def lost(trial):
        return trial.name == "up_to_diff seed=1"

    answer = chance(lambda trial: {"standard": -3, "up_to_diff": 4, "down_to_diff": 0}[trial.name.split()[0]])
    root, base = tmp_path_factory.mktemp("short") / "out", {"eval": {"benchmarks": ["amc23"]}}
    return build(
        root, CURRICULA, base, answer, lambda t: 1 if lost(t) else None, lambda t: lost(t) and request.param
    ).root


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("summary", {}),
        ("summary", {"columns": ["ood"], "intervals": False}),
        ("summary", {"pivot": "curriculum"}),
        ("benchmarks", {}),
        ("benchmarks", {"pivot": "curriculum"}),
        ("levels", {"by": ["curriculum"]}),
        ("levels", {"by": ["curriculum"], "pivot": "difficulty"}),
        ("levels", {"by": ["curriculum"], "pivot": "curriculum"}),
    ],
)
def test_a_mean_that_lost_a_seed_leaves_the_bold_to_the_best_whole_one(short, table, options):
    shown = display(export(short, table, **options))
    pivoted = options.get("pivot") == "curriculum"
    cells = [(name, row[0].text, cell) for row in shown.rows for name, cell in zip(shown.header, row, strict=True)]
    assert {name.split()[0] if pivoted else first for name, first, cell in cells if cell.bold} == {"down_to_diff"}
