"""Every measure of an arm at every step, with the intervals that tables have, from one reading of each evaluation."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

import pyarrow as pa

from curricle_dashboards.analysis.arms import Arm
from curricle_dashboards.analysis.scores import Point, ProblemScores, Scorer, Target
from curricle_dashboards.study import Step, Study

Reader = Callable[[str, int, str], pa.Table | None]


def pass_ks(study: Study) -> list[int]:
    """Returns the k at which to show pass@k: the powers of two, and each number of samples that was drawn."""
    counts = set(study.sample_counts())
    return sorted(counts | {2**power for power in range(max(counts, default=0).bit_length())})


class Series:
    """Reads a study arm by arm. Its scorers keep only the scores of step 0 and of the final step."""

    def __init__(self, study: Study) -> None:
        self.study = study
        rates = [f"pass@{k}" for k in pass_ks(study) if k > 1]
        self.measures = {
            name: study.measure(name) for name in (*study.measures, *rates, *sorted({*study.metric_names()}))
        }
        columns = list(dict.fromkeys(["index", "difficulty", *(info.column for info in self.measures.values())]))
        self._read = cache(lambda trial, step, eval_set: study.answers(trial, step, eval_set, columns))
        self._scorers: dict[tuple[str, Step], Scorer] = {}

    def scorer(self, measure: str, step: Step = "final") -> Scorer:
        """Returns the scorer of one measure and step."""
        if (measure, step) not in self._scorers:
            self._scorers[measure, step] = _SharingScorer(self.study, measure, step, self._read)
        return self._scorers[measure, step]

    def over_steps(self, arm: Arm) -> Iterator[tuple[str, int, dict[str, Point], str | None]]:
        """Yields each measure and step, with the points by split, benchmark and level (`d7`), and what they lack."""
        for step in arm.first.eval_steps:
            for measure in self.measures:
                scorer = self.scorer(measure, "final" if step == arm.first.steps else step)
                levels = {f"d{level}": target for level, target in scorer.levels(arm).items()}
                points = scorer.points(arm, scorer.splits(arm) | scorer.benchmarks() | levels)
                yield measure, step, points, scorer.missing([arm])
                if scorer.step not in (0, "final"):
                    scorer.forget()
            self._read.cache_clear()


class _SharingScorer(Scorer):
    """A scorer whose evaluations are read once for all measures."""

    def __init__(self, study: Study, measure: str, step: Step, read: Reader) -> None:
        super().__init__(study, measure, step)
        self._shared = read
        self._scores: dict[Hashable, ProblemScores | None] = {}

    def scores(self, arm: Arm, target: Target) -> ProblemScores | None:
        # Every table of the final step asks for the same few targets of each arm.
        if self.step != "final" or len(arm.trials) == 1:
            return super().scores(arm, target)
        key = tuple(trial.id for trial in arm.trials), tuple(target.items())
        if key not in self._scores:
            self._scores[key] = super().scores(arm, target)
        return self._scores[key]

    def _answers(self, trial: str, step: int, eval_set: str, columns: Sequence[str]) -> pa.Table | None:
        return self._shared(trial, step, eval_set)
