"""The points that the report draws are those of the tables, though they are worked out many at a time."""

import numpy as np
import pytest

from curricle.folder.records import Folder
from curricle.results.study import FolderStudy
from curricle_dashboards.analysis.arms import arms_of
from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.analysis.series import Series
from curricle_dashboards.analysis.statistics import MeanEstimate

from tests.support.synthetic import build, generator


@pytest.mark.parametrize("seeds", [1, 3])
def test_many_weighted_sums_at_once_are_each_as_it_would_be_alone(seeds):
    strata = [generator(size).random((seeds, size)).round() for size in (1, 7, 20, 1)]
    weights = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, -0.5, -0.5], [0, 0.5, 0.5, 0]])
    for row, together in zip(weights, MeanEstimate.weighted(strata, weights), strict=True):
        alone = MeanEstimate.of([weight * stratum for weight, stratum in zip(row, strata, strict=True) if weight])
        assert vars(together) == pytest.approx(vars(alone))


def test_every_point_is_the_cell_that_a_table_has(tmp_path):
    def answer(trial, step, eval_set, difficulty):
        return generator(trial.history.state(step), eval_set.name).random((len(difficulty), 3)) < 0.4

    def reached(trial):
        return 2 if trial.name == "grpo seed=1" else None

    grid, base = {"algorithm": ["zero_shot", "grpo"], "seed": [0, 1, 2]}, {"eval.benchmarks": ["amc23", "aime24"]}
    study = FolderStudy([Folder(build(tmp_path / "out", grid, base, answer, reached).root)])
    series, seen = Series(study), set()
    assert [name for name in series.measures if "@" in name] == ["pass@2", "pass@3"]
    for arm in arms_of(study):
        for measure, step, points, missing in series.over_steps(arm):
            scorer = Scorer(study, measure, step)
            targets = scorer.splits(arm) | scorer.benchmarks() | {f"d{n}": t for n, t in scorer.levels(arm).items()}
            assert points.keys() == targets.keys()
            for name, target in targets.items():
                assert tuple(points[name]) == pytest.approx(tuple(scorer.cells(name, [(arm, target)]).values()))
            seen.add((step, points["ood"].seeds, missing))
    assert seen == {(0, 1, None), (0, 3, None), (2, 3, None), (4, 2, "1 stopped")}
