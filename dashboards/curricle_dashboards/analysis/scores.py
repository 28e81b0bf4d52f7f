"""Per-problem scores by seed, which can be averaged and subtracted without losing their pairing."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan, sqrt
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from curricle_dashboards.analysis.arms import Arm, bucket
from curricle_dashboards.analysis.pass_at_k import pass_at_k
from curricle_dashboards.analysis.splits import even, split_weights
from curricle_dashboards.analysis.statistics import Floats, MeanEstimate
from curricle_dashboards.columns import Row, value_hints
from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Step, Study, TrialInfo

Part = tuple[str, int | str | None]
"""An evaluation set, and one of its difficulties, one of its own metrics, or else all of it."""
Parts = dict[int | str | None, tuple[str, Floats]]
"""For each part of one set, a name for its problems, and their scores."""
Target = dict[Part, float]
"""A figure to report, as the weight of each part's mean."""


SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class Point(NamedTuple):
    """A mean, the ends of its 95% interval, and the seeds that it is over."""

    mean: float
    low: float
    high: float
    seeds: int


@dataclass(frozen=True)
class ProblemScores:
    """A score for each seed and problem, in strata: the levels or benchmarks that a figure is over."""

    seeds: tuple[int, ...] | None
    """None for an untrained model, which is the same under every seed."""
    strata: dict[str, Floats]
    """(seeds, problems), by the name of those problems. Their means add up to the figure."""
    observed: dict[str, int] = field(default_factory=dict)
    """For each stratum with gaps, the fewest problems that have a value under any one seed."""

    @classmethod
    def with_gaps(cls, seeds: tuple[int, ...] | None, strata: dict[str, Floats]) -> Self:
        """Returns scores from strata that hold NaN where a problem lacks a grader's metric.

        Such a problem is put at its seed's mean, and the others further from it. That keeps the pairing, and the mean
        and standard error of the problems that have a value.
        """
        filled, observed = dict(strata), {}
        for name, values in strata.items():
            if isnan(values.sum()):
                counts, size = (~np.isnan(values)).sum(axis=1, keepdims=True), values.shape[1]
                means = np.nanmean(values, axis=1, keepdims=True)
                stretch = np.sqrt(size * (size - 1) / (counts * (counts - 1)))
                filled[name] = means + stretch * np.nan_to_num(values - means)
                observed[name] = int(counts.min())
        return cls(seeds, filled, observed)

    @classmethod
    def sum(cls, terms: Sequence[tuple[float, Self]]) -> Self:
        """Returns the weighted sum of some scores, over the seeds that all of them have.

        With no seed in common they are independent, so any pairing is valid.
        """
        seeded = [scores.seeds for _, scores in terms if scores.seeds]
        common = sorted(set(seeded[0]).intersection(*seeded)) if seeded else []
        seeds = tuple(common) or (sorted(seeded, key=len)[0] if seeded else ())
        strata: dict[str, Floats] = {}
        observed: dict[str, int] = {}
        for weight, scores in terms:
            observed |= {name: min(count, observed.get(name, count)) for name, count in scores.observed.items()}
            rows: list[int] | slice = [0] * (len(seeds) or 1)
            if scores.seeds == seeds:
                rows = slice(None)
            elif scores.seeds:
                rows = [scores.seeds.index(seed) for seed in common] or list(range(len(seeds)))
            for name, values in scores.strata.items():
                strata[name] = strata.get(name, 0) + weight * values[rows]
        return cls(seeds or None, strata, observed)

    @classmethod
    def mean(cls, terms: Sequence[Self]) -> Self:
        """Returns the mean of some scores."""
        return terms[0] if len(terms) == 1 else cls.sum([(1 / len(terms), own) for own in cls.aligned(terms)])

    @classmethod
    def aligned(cls, terms: Sequence[Self]) -> Sequence[Self]:
        """Returns scores ready to be summed. Where most have every seed, the few that lack one cost the rest none."""
        seeds = tuple(sorted({seed for scores in terms for seed in scores.seeds or ()}))
        if 2 * sum(scores.seeds == seeds for scores in terms) > len(terms):
            return [scores.spread_over(seeds) for scores in terms]
        return terms

    def spread_over(self, seeds: tuple[int, ...]) -> Self:
        """Returns scores over more seeds, with the same mean and standard error.

        Absent seeds are put at the mean, and the others further from it.
        """
        if not self.seeds or self.seeds == seeds:
            return self
        had, rows = len(self.seeds), [seeds.index(seed) for seed in self.seeds]
        stretch = sqrt(len(seeds) * (len(seeds) - 1) / max(had * (had - 1), 1))
        strata = {}
        for name, values in self.strata.items():
            strata[name] = np.tile(values.mean(axis=0), (len(seeds), 1))
            strata[name][rows] += stretch * (values - values.mean(axis=0))
        return type(self)(seeds, strata, self.observed)

    @property
    def figure(self) -> float:
        """The figure that the scores add up to."""
        return float(sum(values.sum() / values.size for values in self.strata.values()))

    def estimate(self) -> MeanEstimate:
        """Returns the figure that the scores add up to, with its variances."""
        estimate = MeanEstimate.of(list(self.strata.values()))
        if not self.observed:
            return estimate
        # A filled gap is no evidence, so it adds no degree of freedom and no sign.
        problems = sum(self.observed.get(name, len(values[0])) for name, values in self.strata.items())
        df = max(problems - len(self.strata), 1)
        return replace(estimate, problems=problems, problem_df=df, nonzero=min(estimate.nonzero, problems))


class Scorer:
    """Reads one measure at one step, each evaluation once."""

    def __init__(self, study: Study, measure: str = "accuracy", step: Step = "final") -> None:
        measure = study.headline_for(measure)
        self.info = study.measure(measure)
        self.hints = value_hints(self.info)
        steps = sorted({step for trial in study.trials for step in trial.eval_steps})
        if step != "final" and step not in steps:
            raise RequestError(f"--step {step}: expected `final` or one of {', '.join(map(str, steps[:40]))}")
        self.study, self.measure, self.step = study, measure, step
        self._read: dict[tuple[str, str], Parts] = {}
        self._levels: dict[Arm, dict[int, Target]] = {}
        self._benchmarks = dict.fromkeys(name for trial in study.trials for name in trial.benchmarks)
        self._has_gaps = False
        self._lacks_metric: set[tuple[str, str]] = set()
        """The trials and sets that were evaluated, but have too little of the metric in some part."""

    @property
    def is_rate(self) -> bool:
        """Whether the measure is a fraction from 0 to 1."""
        return self.info.unit == "rate"

    def levels(self, arm: Arm) -> dict[int, Target]:
        """Returns a target for each level at which an arm has results."""
        name = arm.first.level_set or ""
        if arm not in self._levels:
            found = {level for trial in arm.trials for level in self._parts(trial, name) if isinstance(level, int)}
            self._levels[arm] = {level: {(name, level): 1.0} for level in sorted(found)}
        return self._levels[arm]

    def splits(self, arm: Arm) -> dict[str, Target]:
        """Returns the targets of an arm's `in_dist`, `ood` and `gap`. Every level counts equally, whatever its size."""
        parts = {level: part for level, target in self.levels(arm).items() for part in target}
        inside = [part for level, part in parts.items() if level in arm.first.train_levels]
        return split_weights(inside, [part for part in parts.values() if part not in inside])

    def benchmarks(self) -> dict[str, Target]:
        """Returns a target for each benchmark and each average, in which every benchmark counts equally."""
        groups = {name: [name] for name in self._benchmarks} | self.study.averages
        return {name: even([(member, None) for member in members]) for name, members in groups.items()}

    def gains(self) -> list[str]:
        """Returns the benchmarks whose gain over a baseline a table shows."""
        return list(self.study.averages or self.benchmarks())

    def scores(self, arm: Arm, target: Target) -> ProblemScores | None:
        """Returns an arm's scores over the seeds that have all of the target, or None if no seed has."""
        found = {}
        for trial in sorted(arm.trials, key=lambda trial: trial.labels["seed"]):
            sets = {name: self._parts(trial, name) for name in {name for name, _ in target}}
            parts = [sets[name][level] for name, level in target if level in sets[name]]
            if parts and len(parts) == len(target):
                found[trial.labels["seed"]] = dict(parts)
        if not found:
            return None
        first, *others = found.values()
        if any(other.keys() != first.keys() for other in others):
            raise RequestError(f"{arm.first.name} and its other seeds answered different problems: read them apart")
        strata = {
            name: weight * np.array([seed[name] for seed in found.values()])
            for name, weight in zip(first, target.values(), strict=True)
        }
        seeds = tuple(found) if arm.first.steps else None
        return ProblemScores.with_gaps(seeds, strata) if self._has_gaps else ProblemScores(seeds, strata)

    def cells(self, name: str, terms: Iterable[tuple[Arm, Target | None]]) -> Row:
        """Returns the mean of some arms and its interval, as the columns of `with_bounds`, and its `seeds`."""
        found = [scores for arm, target in terms if target and (scores := self.scores(arm, target))]
        if not found:
            return {}
        mean, low, high, seeds = self._point(name, ProblemScores.mean(found).estimate())
        return {name: tidy(mean), f"{name}_low": tidy(low), f"{name}_high": tidy(high), "seeds": seeds}

    def points(self, arm: Arm, targets: Mapping[str, Target]) -> dict[str, Point]:
        """Returns what `cells` would for each target that an arm has, with one pass over its scores for them all."""
        had = [{(n, key) for n in trial.eval_sets for key in self._parts(trial, n)} for trial in arm.trials]
        found: dict[str, Point] = {}
        for names in bucket(targets, lambda name: tuple(targets[name].keys() <= own for own in had)).values():
            parts = {part: 1.0 for name in names for part in targets[name]}
            if not (scores := self.scores(arm, parts)):
                continue
            if scores.observed:  # gaps cost each target degrees of freedom of its own
                estimates = [own.estimate() for name in names if (own := self.scores(arm, targets[name]))]
            else:
                weights = np.array([[targets[name].get(part, 0.0) for part in parts] for name in names])
                estimates = MeanEstimate.weighted(list(scores.strata.values()), weights)
            found |= {name: self._point(name, own) for name, own in zip(names, estimates, strict=True)}
        return found

    def _point(self, name: str, estimate: MeanEstimate) -> Point:
        if name == "gap":
            low, high = estimate.difference_interval(self.is_rate)
        else:
            low, high = estimate.rate_interval() if self.is_rate else estimate.interval()
            low = low if self.info.unit == "number" else max(low, 0.0)
        return Point(estimate.mean, low, high, estimate.seeds)

    def forget(self) -> None:
        """Frees the scores that it has read."""
        self._read.clear()
        self._levels.clear()

    def has_results(self, arm: Arm) -> bool:
        """Returns whether any of an arm's trials has the measure at this step."""
        return any(self._parts(trial, name) for trial in arm.trials for name in trial.eval_sets)

    def missing(self, arms: Iterable[Arm], also: Collection[str] = ()) -> str | None:
        """Returns a note of how many trials lack a result at this step, on their own sets or `also`, and why."""
        trials = {trial.id: trial for arm in arms for trial in arm.trials}.values()
        counts = Counter(filter(None, (self._why_missing(trial, (*trial.eval_sets, *also)) for trial in trials)))
        return ", ".join(f"{count} {state}" for state, count in counts.items()) or None

    def _why_missing(self, trial: TrialInfo, eval_sets: Sequence[str]) -> str | None:
        empty = [name for name in eval_sets if not self._parts(trial, name)]
        if any((trial.id, name) not in self._lacks_metric for name in empty):
            return "not evaluated" if trial.state == "done" else trial.state
        if any((trial.id, name) in self._lacks_metric for name in eval_sets):
            lack = f"without {self.measure} (too few samples)" if self.info.k else f"without {self.measure}"
            return lack if len(empty) == len(eval_sets) else f"partly {lack}"
        return None

    def _parts(self, trial: TrialInfo, eval_set: str) -> Parts:
        if (trial.id, eval_set) not in self._read:
            self._read[trial.id, eval_set] = self._load(trial, eval_set) if eval_set in trial.eval_sets else {}
        return self._read[trial.id, eval_set]

    def _answers(self, trial: str, step: int, eval_set: str, columns: Sequence[str]) -> pa.Table | None:
        return self.study.answers(trial, step, eval_set, columns)

    def _load(self, trial: TrialInfo, eval_set: str) -> Parts:
        (step,) = trial.at(self.step)
        columns = ["index", "difficulty", self.info.column]
        answers = self._answers(trial.id, step, eval_set, columns)
        if answers is None:
            return {}
        if self.info.column not in answers.column_names:
            self._lacks_metric.add((trial.id, eval_set))
            return {}
        index, difficulty, values = (answers[name].to_numpy() for name in columns)
        firsts, means = pass_at_k(index, values, self.info.k) if self.info.k else by_problem(index, values)
        names = self.study.problems(trial.id, step, eval_set)
        parts: Parts
        if eval_set in trial.benchmarks:
            parts = {None: (f"{eval_set} {sorted(names.items())}", means)}
        else:
            levels = difficulty[firsts]
            order = np.argsort(levels, kind="stable")
            starts, ends = (np.searchsorted(levels[order], list(names), side).tolist() for side in SIDES)
            means = means[order]
            parts = {
                level: (f"{level} {name}", means[start:end])
                for (level, name), start, end in zip(names.items(), starts, ends, strict=True)
            }
        if not isnan(means.sum()):
            return parts
        self._has_gaps = True
        # One value among gaps has no spread, so its interval would claim certainty.
        kept = {key: part for key, part in parts.items() if (~np.isnan(part[1])).sum() >= min(2, len(part[1]))}
        if len(kept) < len(parts):
            self._lacks_metric.add((trial.id, eval_set))
        return kept


def by_problem(index: NDArray[np.int64], values: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Returns each problem's first row, and its mean over the samples that are not NaN, or else NaN.

    Several samples of one problem are not independent, so it counts once.
    """
    if (index[1:] > index[:-1]).all():
        return np.arange(len(index)), values.astype(np.float64)
    _, firsts, problem = np.unique(index, return_index=True, return_inverse=True)
    counts = np.bincount(problem, ~np.isnan(values))
    return firsts, np.bincount(problem, np.nan_to_num(values)) / np.where(counts, counts, np.nan)


def tidy(value: float) -> float:
    """Returns a value without the last digits' rounding errors, which would print 0.5 as 0.49999999999999994."""
    return round(value, 12) or 0.0
