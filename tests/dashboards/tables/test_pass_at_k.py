"""pass@k as a measure."""

import numpy as np
import pytest

import curricle

from tests.support.synthetic import build
from tests.support.tables import drawn, rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Trained, `standard` is right in 2 of 8 samples and `up_to_diff` in 5 of 8. `down_to_diff` has 2 samples."""

    def answer(trial, step, eval_set, difficulty):
        kinds = {"standard": (2, 8), "up_to_diff": (5, 8), "down_to_diff": (1, 2)}
        right, samples = kinds[trial.config["curriculum"]["name"]]
        return np.tile(np.arange(samples) < right, (len(difficulty), 1))

    grid = {"curriculum": ["standard", "up_to_diff", "down_to_diff"], "seed": [0, 1]}
    return build(tmp_path_factory.mktemp("pass") / "out", grid, answer=answer).root


def test_summaries_comparisons_and_figures_have_the_unbiased_estimate_or_name_the_gap(folder):
    standard, better, short = rows(folder, "summary", measure="pass@4")
    assert (standard["ood"], better["ood"], short["ood"]) == (pytest.approx(11 / 14), 1, None)
    assert standard["ood_low"] < 11 / 14 < standard["ood_high"]
    assert short["missing"] == "2 without pass@4 (too few samples)"
    found, lacking = curricle.compare(folder, "curriculum=standard", measure="pass@4", on=["ood"]).to_pylist()
    assert (found["difference"], lacking["verdict"]) == (pytest.approx(3 / 14), "no results")
    (axes,) = drawn(folder, "levels", ["curriculum=standard"], "pass@4")[0].values()
    assert axes.lines[-1].get_ydata() == pytest.approx([1100 / 14] * 4)


def test_levels_runs_from_accuracy_to_the_stored_pass_at_k(folder):
    assert all(row["pass@1"] == pytest.approx(row["accuracy"]) for row in rows(folder, measure="pass@1"))
    for row in rows(folder, measure="pass@8", step="final"):
        expected = (row["pass_at_k"], None) if row["samples"] == 8 else (None, "fewer than 8 samples")
        assert (row["pass@8"], row["missing"]) == expected


@pytest.mark.parametrize(("measure", "message"), [("pass@9", "at most 8"), ("pass@0", "from 1"), ("pass@k", "from 1")])
def test_a_k_that_no_trial_has_is_refused(folder, measure, message):
    with pytest.raises(curricle.InputError, match=message):
        rows(folder, "summary", measure=measure)
