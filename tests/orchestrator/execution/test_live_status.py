import pytest

import curricle
from curricle.execution.journal import Journal

from tests.support.inline import inline
from tests.support.study import Study


def test_a_run_says_its_time_left_and_status_reads_it_only_while_the_run_lives(tmp_path, tiny, capsys, monkeypatch):
    study = Study(tmp_path, tiny, {"algorithm": "grpo", "train.max_steps": 2}, {"seed": [0, 1]})
    seen, estimate = [], Journal.estimate

    def watched(journal, now=False):
        estimate(journal, now)
        seen.append(curricle.status(study.out))

    monkeypatch.setattr(Journal, "estimate", watched)
    monkeypatch.setattr("curricle.execution.journal.ESTIMATE_SECONDS", 0)
    with inline():
        curricle.run(tmp_path / "sweep.yaml", out=study.out)
    assert " left\n" in capsys.readouterr().err
    halfway = [trials for trials in seen if sorted(trial.state for trial in trials) == ["done", "pending"]][-1]
    assert {trial.state: bool(trial.seconds_left) for trial in halfway} == {"done": False, "pending": True}
    rewards = {row["trial"]: row["reward"] for row in curricle.export(study.out, "training", step=2).to_pylist()}
    for trial in curricle.status(study.out):
        assert trial.seconds_left is None and trial.reward == pytest.approx(rewards[trial.id])
