"""What the report and `compare` say was found."""

import re

import pytest

import curricle

from tests.support.report import blocks
from tests.support.synthetic import BASE, build, chance

GRID = {"algorithm": ["grpo", "ppo"], "curriculum": ["standard", "up_to_diff", "down_to_diff"], "capo.switch": [0, 0.5]}


def told(folder, baseline, **options):
    return curricle.compare(folder, baseline, **options).schema.metadata[b"findings"].decode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """CAPO helps everywhere. `up_to_diff` helps GRPO and harms PPO as much. One seed of one setting has failed."""

    def effect(trial):
        sign = 1 if trial.config["algorithm"]["name"] == "grpo" else -1
        return 2 * sign * ("up_to_diff" in trial.name) + bool(trial.switch_step) - 1

    def unlucky(trial):
        return trial.name == "grpo standard capo.switch=0 seed=2"

    return build(
        tmp_path_factory.mktemp("findings") / "out",
        GRID | {"seed": [0, 1, 2]},
        {"dataset": BASE["dataset"] | {"eval_size": 200}, "eval": {"every": 4}},
        chance(effect),
        reached=lambda trial: 1 if unlucky(trial) else None,
    ).root


def test_an_effect_that_differs_by_algorithm_is_said_for_each_and_never_as_their_mean(folder):
    said = told(folder, "curriculum=standard")
    assert "The effect of the up_to_diff curriculum on accuracy depends on the algorithm." in said
    assert "up_to_diff curriculum raised" not in said and "up_to_diff curriculum lowered" not in said
    assert "The down_to_diff curriculum made no measurable difference to accuracy." in said
    apart = curricle.compare(folder, "curriculum=standard", by=["algorithm"], on=["ood"]).to_pylist()
    gain, loss = (100 * row["difference"] for row in apart if row["curriculum"] == "up_to_diff")
    assert re.search(rf"not trained on: \{gain:+.1f} points with grpo \(.*?\) and {loss:.1f} with ppo", said)


def test_an_interaction_is_the_difference_of_the_effects_and_a_lost_seed_does_not_cost_the_others(folder):
    rows = curricle.compare(folder, "curriculum=standard", interactions=True).to_pylist()
    assert {(row["axis"], row["at"], row["against"]) for row in rows} == {
        ("algorithm", "grpo", "ppo"),
        ("capo_switch", "0", "0.5"),
    }
    for row in rows:
        assert (row["seeds"], row["missing"]) == (3, "1 stopped")
        assert row["axis"] != "algorithm" or (row["verdict"] == "higher") == (row["curriculum"] == "up_to_diff")
        assert row["difference"] == pytest.approx(row["effect"] - row["other_effect"], abs=0.02)
        assert (row["difference_low"] > 0 or row["difference_high"] < 0) == (row["p"] < 0.05)
    with pytest.raises(curricle.InputError, match="--by"):
        curricle.compare(folder, "curriculum=standard", interactions=True, by=["algorithm"])


def test_compare_tells_the_reports_story(folder, tmp_path):
    stories = blocks(curricle.report(folder, tmp_path / "report.html"))["tables/accuracy"]["comparisons"]
    for story, baseline in zip(stories, ["curriculum=standard", "capo.switch=0"], strict=True):
        lines = [f"{story['heading']}:", *(f"- {' '.join(own)}" for own in story["findings"]), *story["caveats"]]
        assert told(folder, baseline).endswith("\n".join(lines))
    assert "CAPO (switch at 0.5) raised accuracy." in lines[1] and "too small" not in told(folder, baseline)


def test_a_detectable_rate_is_at_most_the_whole_range(folder, tmp_path):
    found = curricle.compare(folder, "curriculum=standard", where=["seed=0,1"], out=tmp_path / "table.md")
    assert max(found["detectable"].to_pylist()) == 1 and "| >100 |" in (tmp_path / "table.md").read_text()


def test_a_report_with_no_results_still_says_what_failed(tmp_path):
    grid = {"curriculum": ["standard", "up_to_diff"]}
    root = build(tmp_path / "out", grid, reached=lambda trial: -1, failed=lambda trial: "no such model").root
    page = curricle.report(root, tmp_path / "report.html", where=["seed=0"]).read_text()
    assert "2 trials failed</b>: no such model" in page and "No comparison has results" in page
    assert "the model acme/small on the task linear_depth" in page and "trials with <code>seed=0</code>" in page
