"""The positive control: a real effect is found, and a false one is not."""

import pytest

import curricle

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
    assert {accuracy for _, accuracy in accuracies(out, 0, 6)} == {0}
    learnt = {name: accuracy for name, accuracy in accuracies(out, "final", 2) if name != "hardest"}
    assert len(learnt) == 2 + 9 and learnt.pop("nsr") > 0.15 and min(learnt.values()) > 0.7


def test_the_hardest_level_alone_fails_and_other_seeds_make_no_difference(out):
    rows = curricle.compare(out, "label=curriculum", where=["algorithm=grpo"], on=["d6"]).to_pylist()
    assert {row["label"]: row["verdict"] for row in rows} == {"hardest": "lower", "placebo": "within noise"}
    assert rows[0]["difference"] < -0.7


def test_the_trials_that_never_earned_a_reward_are_warned_of(out):
    for trial in curricle.status(out, where=["label=curriculum,hardest"]):
        assert any("no gradient" in warning for warning in trial.warnings) == ("hardest" in trial.name), trial
