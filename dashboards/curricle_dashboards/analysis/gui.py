"""The figures of GUI tasks: Type, GR, SR and strict SR for each set, and ScreenSpot-Pro by group."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa

from curricle_dashboards.analysis.scores import Parts, Scorer, Target, by_problem
from curricle_dashboards.analysis.splits import even
from curricle_dashboards.analysis.statistics import Floats
from curricle_dashboards.study import Step, Study, TrialInfo

TABLES = ("gui", "screenspot")
METRICS = ("type", "gr", "sr", "strict_sr")
GROUNDING = "screenspot_pro"
GROUPS = ("dev", "creative", "cad", "scientific", "office", "os")
KINDS = ("text", "icon")


class GuiScorer(Scorer):
    """A scorer whose benchmarks are the columns of one of `TABLES`, or without a table all that there are."""

    def __init__(self, study: Study, step: Step = "final", table: str | None = None) -> None:
        super().__init__(study, "accuracy", step)
        self._table = table

    def benchmarks(self) -> dict[str, Target]:
        if self._table:
            return self._planning if self._table == "gui" else self._grounding
        return super().benchmarks() | self._planning | self._grounding

    def gains(self) -> list[str]:
        return list(self.benchmarks())

    @cached_property
    def _planning(self) -> dict[str, Target]:
        names = dict.fromkeys(name for trial in self.study.trials for name in trial.eval_sets if name != GROUNDING)
        sets = [name for name in names if "type" in self._found(name)]
        targets: dict[str, Target] = {f"{name}_{m}": {(name, m): 1.0} for name in sets for m in METRICS}
        if tests := [name for name in sets if any(name in trial.benchmarks for trial in self.study.trials)]:
            targets["overall"] = even([(name, "overall") for name in tests])
            targets["overall_strict_sr"] = even([(name, "strict_sr") for name in tests])
        return targets

    @cached_property
    def _grounding(self) -> dict[str, Target]:
        found = {part for part in self._found(GROUNDING) if isinstance(part, str)}
        usual = [*(f"{group}_{kind}" for group in GROUPS for kind in KINDS), *KINDS, "all"]
        cells = [*sorted(found.difference(usual)), *(cell for cell in usual if cell in found)]
        return {cell: {(GROUNDING, cell): 1.0} for cell in cells}

    def _found(self, eval_set: str) -> set[int | str | None]:
        return {part for trial in self.study.trials for part in self._parts(trial, eval_set)}

    def _load(self, trial: TrialInfo, eval_set: str) -> Parts:
        (step,), parts = trial.at(self.step), super()._load(trial, eval_set)
        steps = self.study.actions(trial.id, step, eval_set)
        if steps is None:
            return parts
        asked = f"{eval_set} {sorted(self.study.problems(trial.id, step, eval_set).items())}"
        scores = {}
        for metric in METRICS:
            firsts, scores[metric] = by_problem(steps["index"].to_numpy(), steps[metric].to_numpy())
        if eval_set == GROUNDING:
            scores = _by_group(steps.take(firsts), scores["strict_sr"])
        else:
            scores["overall"] = _mean_of(scores[metric] for metric in METRICS[:3])
        counted = {name: values[~np.isnan(values)] for name, values in scores.items()}
        return parts | {name: (f"{asked} {name}", values) for name, values in counted.items() if len(values)}


def _by_group(problems: pa.Table, hits: Floats) -> dict[str, Floats]:
    groups, kinds = (np.array([(v or "other").lower() for v in problems[c].to_pylist()]) for c in ("group", "ui_type"))
    cells = {f"{g}_{k}": (groups == g) & (kinds == k) for g, k in set(zip(groups, kinds, strict=True))}
    cells |= {kind: kinds == kind for kind in KINDS}
    return {name: hits[chosen] for name, chosen in cells.items()} | {"all": hits}


def _mean_of(metrics: Iterable[Floats]) -> Floats:
    """Returns a score for each step, whose mean is that of the metrics. Each is NaN on the steps that it omits.

    The metrics share their steps, so their errors go together, and summing their variances would understate
    it. Each is written as its mean plus every step's pull on that mean, and the pulls are added step by step.
    """
    terms = []
    for values in metrics:
        if fraction := np.mean(~np.isnan(values)):
            terms.append(np.nanmean(values) + np.nan_to_num(values - np.nanmean(values)) / fraction)
    return np.mean(terms, axis=0)
