"""Per-problem scores by seed, which can be averaged and subtracted without losing their pairing."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np
from numpy.typing import NDArray

from curricle_dashboards.analysis.arms import Arm
from curricle_dashboards.analysis.statistics import Estimate, Floats
from curricle_dashboards.columns import MEASURES, RATE, Row
from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Step, Study, Trial

SOURCES = {
    "accuracy": "correct",
    "response_length": "response_length",
    "format_rate": "format_ok",
    "truncated_rate": "truncated",
}
SPLITS = ("in_dist", "ood", "gap")

Part = tuple[str, int | str | None]
"""An evaluation set, and one of its difficulties, one of its own metrics, or else all of it."""
Parts = dict[int | str | None, tuple[str, Floats]]
"""For each part of one set, a name for its problems, and their scores."""
Target = dict[Part, float]
"""A figure to report, as the weight of each part's mean."""


@dataclass(frozen=True)
class Scores:
    seeds: tuple[int, ...] | None
    """None for an untrained model, which is the same under every seed."""
    strata: dict[str, Floats]
    """(seeds, problems), by the name of those problems. Their means add up to the figure."""

    @classmethod
    def sum(cls, terms: Sequence[tuple[float, Self]]) -> Self:
        """Over the seeds that all terms have. With none in common they are independent, so any pairing is valid."""
        seeded = [scores.seeds for _, scores in terms if scores.seeds]
        common = sorted(set(seeded[0]).intersection(*seeded)) if seeded else []
        seeds = tuple(common) or (sorted(seeded, key=len)[0] if seeded else ())
        strata: dict[str, Floats] = {}
        for weight, scores in terms:
            rows = [0] * (len(seeds) or 1)
            if scores.seeds:
                rows = [scores.seeds.index(seed) for seed in common] or list(range(len(seeds)))
            for name, values in scores.strata.items():
                strata[name] = strata.get(name, 0) + weight * values[rows]
        return cls(seeds or None, strata)

    @classmethod
    def mean(cls, terms: Sequence[Self]) -> Self:
        """Where most terms have every seed, the few that lack one do not take it from the rest."""
        seeds = tuple(sorted({seed for scores in terms for seed in scores.seeds or ()}))
        if 2 * sum(scores.seeds == seeds for scores in terms) > len(terms):
            terms = [scores.spread_over(seeds) for scores in terms]
        return terms[0] if len(terms) == 1 else cls.sum([(1 / len(terms), scores) for scores in terms])

    def spread_over(self, seeds: tuple[int, ...]) -> Self:
        """With the same mean and standard error: absent seeds are at the mean, and the others further from it."""
        if not self.seeds or self.seeds == seeds:
            return self
        had, rows = len(self.seeds), [seeds.index(seed) for seed in self.seeds]
        stretch, strata = sqrt(len(seeds) * (len(seeds) - 1) / max(had * (had - 1), 1)), {}
        for name, values in self.strata.items():
            strata[name] = np.tile(values.mean(axis=0), (len(seeds), 1))
            strata[name][rows] += stretch * (values - values.mean(axis=0))
        return type(self)(seeds, strata)

    def estimate(self) -> Estimate:
        return Estimate.of(list(self.strata.values()))


class Scorer:
    """Reads one measure at one step, each evaluation once."""

    def __init__(self, study: Study, measure: str = "accuracy", step: Step = "final") -> None:
        if measure not in MEASURES:
            raise RequestError(f"--measure {measure}: expected one of {', '.join(MEASURES)}")
        steps = sorted({step for trial in study.trials for step in trial.eval_steps})
        if step != "final" and step not in steps:
            raise RequestError(f"--step {step}: expected `final` or one of {', '.join(map(str, steps[:40]))}")
        self.study, self.measure, self.step = study, measure, step
        self._read: dict[tuple[str, str], Parts] = {}
        self._levels: dict[Arm, dict[int, Target]] = {}

    @property
    def is_rate(self) -> bool:
        return MEASURES[self.measure] is RATE

    def levels(self, arm: Arm) -> dict[int, Target]:
        name = arm.first.level_set or ""
        if arm not in self._levels:
            found = {level for trial in arm.trials for level in self._parts(trial, name) if isinstance(level, int)}
            self._levels[arm] = {level: {(name, level): 1.0} for level in sorted(found)}
        return self._levels[arm]

    def splits(self, arm: Arm) -> dict[str, Target]:
        """Every level counts equally, whatever its size."""
        parts = {level: part for level, target in self.levels(arm).items() for part in target}
        inside = [part for level, part in parts.items() if level in arm.first.train_levels]
        return split_targets(inside, [part for part in parts.values() if part not in inside])

    def benchmarks(self) -> dict[str, Target]:
        """With their averages, in which every benchmark counts equally."""
        names = dict.fromkeys(name for trial in self.study.trials for name in trial.benchmarks)
        groups = {name: [name] for name in names} | self.study.averages
        return {name: even([(member, None) for member in members]) for name, members in groups.items()}

    def gains(self) -> list[str]:
        """The benchmarks whose gain over a baseline a table shows."""
        return list(self.study.averages or self.benchmarks())

    def scores(self, arm: Arm, target: Target) -> Scores | None:
        """Over the seeds that have all of the target."""
        found = {}
        for trial in sorted(arm.trials, key=lambda trial: trial.labels["seed"]):
            parts = [(self._parts(trial, name).get(level), weight) for (name, level), weight in target.items()]
            if parts and all(part for part, _ in parts):
                found[trial.labels["seed"]] = {part[0]: weight * part[1] for part, weight in parts if part}
        if not found:
            return None
        first, *others = found.values()
        if any(other.keys() != first.keys() for other in others):
            raise RequestError(f"{arm.first.name} and its other seeds answered different problems: read them apart")
        strata = {name: np.stack([seed[name] for seed in found.values()]) for name in first}
        return Scores(tuple(found) if arm.first.steps else None, strata)

    def cells(self, name: str, terms: Iterable[tuple[Arm, Target | None]]) -> Row:
        """The mean of some arms and its interval, as the columns of `with_bounds`, and the seeds that it is over."""
        found = [scores for arm, target in terms if target and (scores := self.scores(arm, target))]
        if not found:
            return {}
        estimate = Scores.mean(found).estimate()
        if name == "gap":
            low, high = estimate.difference_interval(self.is_rate)
        else:
            low, high = estimate.rate_interval() if self.is_rate else estimate.interval()
            low = max(low, 0.0)
        return {
            name: tidy(estimate.mean),
            f"{name}_low": tidy(low),
            f"{name}_high": tidy(high),
            "seeds": estimate.seeds,
        }

    def has_results(self, arm: Arm) -> bool:
        return any(self._parts(trial, name) for trial in arm.trials for name in trial.eval_sets)

    def missing(self, arms: Iterable[Arm], also: Collection[str] = ()) -> str | None:
        """Counts the trials that lack a result at this step, on their own sets or those in `also`, by why."""
        trials = {trial.id: trial for arm in arms for trial in arm.trials}.values()
        lacking = (trial for trial in trials if not all(self._parts(trial, name) for name in (*trial.eval_sets, *also)))
        counts = Counter("not evaluated" if trial.state == "done" else trial.state for trial in lacking)
        return ", ".join(f"{count} {state}" for state, count in counts.items()) or None

    def _parts(self, trial: Trial, eval_set: str) -> Parts:
        if (trial.id, eval_set) not in self._read:
            self._read[trial.id, eval_set] = self._load(trial, eval_set) if eval_set in trial.eval_sets else {}
        return self._read[trial.id, eval_set]

    def _load(self, trial: Trial, eval_set: str) -> Parts:
        (step,), columns = trial.at(self.step), ["index", "difficulty", SOURCES[self.measure]]
        answers = self.study.answers(trial.id, step, eval_set, columns)
        if answers is None:
            return {}
        index, difficulty, values = (answers[name].to_numpy() for name in columns)
        (firsts, means), names = by_problem(index, values), self.study.problems(trial.id, step, eval_set)
        if eval_set in trial.benchmarks:
            return {None: (f"{eval_set} {sorted(names.items())}", means)}
        return {level: (f"{level} {name}", means[difficulty[firsts] == level]) for level, name in names.items()}


def by_problem(index: NDArray[np.int64], values: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Each problem's first row and its mean. Several samples of one are not independent, so it counts once."""
    _, firsts, problem, counts = np.unique(index, return_index=True, return_inverse=True, return_counts=True)
    return firsts, np.bincount(problem, values) / counts


def tidy(value: float) -> float:
    """Without the last digits' rounding errors, which would print 0.5 as 0.49999999999999994."""
    return round(value, 12) or 0.0


def split_targets(inside: Sequence[Part], outside: Sequence[Part]) -> dict[str, Target]:
    """Returns `in_dist`, `ood` and `gap` over these levels, or those of them that the levels allow."""
    targets = {"in_dist": even(inside), "ood": even(outside)}
    if inside and outside:
        targets["gap"] = targets["in_dist"] | {part: -weight for part, weight in targets["ood"].items()}
    return {name: target for name, target in targets.items() if target}


def even(parts: Sequence[Part]) -> Target:
    return {part: 1 / len(parts) for part in parts}
