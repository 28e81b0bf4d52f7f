"""Which completions the report keeps, when it cannot keep them all."""

import curricle
from curricle_dashboards.report import completions, numbers

from tests.support.report import blocks
from tests.support.synthetic import BASE, build, generator


def test_a_tight_budget_is_kept_and_each_trial_has_a_wrong_and_a_right_answer_at_each_level(tmp_path, monkeypatch):
    monkeypatch.setattr(completions, "BUDGET", 100_000)
    monkeypatch.setattr(numbers, "TRAINING_POINTS", 8)
    texts = [f"<think>{generator(n).bytes(900).hex()}</think><answer>7</answer>" for n in range(200)]
    base = {"dataset": BASE["dataset"] | {"eval_size": 50}, "train": {"max_steps": 10}, "eval": {}}
    folder = build(tmp_path / "out", {"capo.switch": [0, 0.4], "seed": [0, 1]}, base, text=texts).root
    found = blocks(curricle.report(folder, tmp_path / "report.html"))
    trials = [content for name, content in found.items() if name.startswith("trial/")]
    assert 70_000 < sum(len(completions.pack(trial)) for trial in trials) < 110_000
    for (own,) in (trial["sets"] for trial in trials):
        levels = found[own["problems"]]["difficulty"]
        assert len({(levels[row["problem"]], row["correct"]) for row in own["rows"]}) == 4 * 2
        assert all(own["right"][row["problem"]] == row["correct"] for row in own["rows"]) and len(own["right"]) == 200
        for text in (row["completion"] for row in own["rows"]):
            assert text.startswith("<think>") and text.endswith("</answer>")
            assert text in texts or "characters left out]" in text
    # The first and last steps are kept, and those on both sides of CAPO's switch.
    assert found["study"]["stride"] == 3
    assert [point[0] for point in found["training/reward"]["1"]] == [1, 3, 4, 5, 6, 9, 10]
