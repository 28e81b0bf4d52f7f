"""The ready sweep of today's baselines and curricula plans at its real size, and runs when made small."""

import pytest

import curricle
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile

from tests.support.inline import inline

ALGORITHMS = ["grpo", "dapo", "dr_grpo", "gspo", "cispo", "psr", "nsr"]
CURRICULA = ["standard", "gaussian", "cosine", "bandit", "pass_rate"]


def test_it_crosses_every_baseline_with_every_curriculum_and_warns_of_nothing():
    assert make_sweep(SweepFile.read("curricula_today")).warnings == []
    plan = curricle.plan("curricula_today")
    assert len({trial.id for trial in plan.trials}) == len(ALGORITHMS) * len(CURRICULA) * 3
    crossed = {(trial.config["algorithm"]["name"], trial.config["curriculum"]["name"]) for trial in plan.trials}
    assert crossed == {(algorithm, curriculum) for algorithm in ALGORITHMS for curriculum in CURRICULA}
    assert {(trial.steps, trial.config["algorithm"]["mini_batches"]) for trial in plan.trials} == {(400, 4)}


@pytest.mark.papers
def test_it_runs_when_made_small(tmp_path, models):
    overrides = [
        f"base.model={models('qwen2')}",
        "grid.seed=[0]",
        "base.dataset={train_size: 4, eval_size: 1}",
        "base.train={batch_size: 4, max_steps: 2}",
        "base.algorithm={group_size: 2, max_sampling_rounds: 2}",
        "base.rollout={max_tokens: 5, cache_gb: 0.1}",
        "base.eval={every: null, samples: 2}",
    ]
    with inline(isolate=False):
        curricle.run("curricula_today", overrides, out=tmp_path / "out")
    rows = curricle.export(tmp_path / "out").to_pylist()
    assert {(row["algorithm"], row["curriculum"], row["difficulty"]) for row in rows if row["step"] == 2} == {
        (algorithm, curriculum, level) for algorithm in ALGORITHMS for curriculum in CURRICULA for level in range(2, 8)
    }
