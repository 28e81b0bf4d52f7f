"""Tables of means over seeds, with intervals: `summary`, `benchmarks`, and `levels` or `training` by group."""

from collections import defaultdict
from collections.abc import Container, Sequence
from statistics import fmean

import pyarrow as pa

from curricle_dashboards.analysis.arms import (
    Arm,
    arms_of,
    averaged_over,
    bucket,
    determined,
    group,
    row_keys,
    set_apart,
    splits_differ,
)
from curricle_dashboards.analysis.comparison import Baseline, Pair, pairs_of
from curricle_dashboards.analysis.scores import ProblemScores, Scorer, Target, tidy
from curricle_dashboards.analysis.splits import SPLITS
from curricle_dashboards.columns import KEY, NOTE, VALUE, Hints, Row, from_rows, keys, with_bounds
from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Step, Study, spell_levels

SUFFIXES = ("_low", "_high", "_gain")


def summary(scorer: Scorer, by: Sequence[str] = (), start: Scorer | None = None) -> pa.Table:
    """Returns each setting's `in_dist`, `ood` and `gap`, beside those of step 0, which `start` may have read."""
    study = scorer.study
    names = row_keys(study, by)
    rows = []
    if not any(trial.level_set for trial in study.trials):
        raise RequestError("these trials are not evaluated by difficulty. Use --table benchmarks")
    start = start or Scorer(study, scorer.measure, 0)
    for arms in _rows_of(study, names, by):
        row = _head(scorer, arms, names)
        before = [(arm, start.splits(arm)) for arm in arms]
        after = [(arm, scorer.splits(arm)) for arm in arms]
        # Where some arms have results, step 0 is of the same ones.
        before = [own for own, (_, targets) in zip(before, after, strict=True) if targets] or before
        for split in SPLITS[:2]:
            cells = start.cells(f"step0_{split}", ((arm, targets.get(split)) for arm, targets in before))
            row |= cells | {"seeds": 0}
        for split in SPLITS:
            row |= scorer.cells(split, ((arm, targets.get(split)) for arm, targets in after))
        rows.append(row | {"trained_on": " or ".join(dict.fromkeys(spell_levels(a.first.train_levels) for a in arms))})
    unit, columns = scorer.hints, keys(names) | {"step": NOTE, "seeds": NOTE}
    if splits_differ(arms_of(study)):
        columns["trained_on"] = NOTE
    for split in SPLITS[:2]:
        columns |= with_bounds(f"step0_{split}", unit)
    columns |= with_bounds("in_dist", _ranked(scorer)) | with_bounds("ood", _ranked(scorer)) | with_bounds("gap", unit)
    return from_rows(rows, columns | _tail(by))


def benchmarks(
    scorer: Scorer, by: Sequence[str] = (), baseline: Baseline | None = None, brief: bool = True
) -> pa.Table:
    """Returns each setting's mean on each benchmark, and with a baseline its gain.

    With `brief`, labels stand in for the axes that they determine.
    """
    study, everyone, targets = scorer.study, arms_of(scorer.study), scorer.benchmarks()
    if not targets:
        raise RequestError("these trials have no benchmarks. Name some in eval.benchmarks")
    names, rows = row_keys(study, by and [*by, *(baseline or ())]), []
    if brief and not by and all(arm.first.labels.get("label") for arm in everyone):
        implied = set(determined(everyone, ["label"], study.axes)) - {"model", "dataset"}
        names = [name for name in names if name not in implied]
    pairs = bucket(pairs_of(study, everyone, baseline) if baseline else (), lambda pair: pair.arm.first.id)
    gains = {f"{name}_gain": targets[name] for name in scorer.gains()} if baseline else {}
    if clash := next((name for name in targets for end in SUFFIXES if name + end in targets), None):
        raise RequestError(f"--average {clash}: its columns would have the names of others. Give it another name")
    for arms in _rows_of(study, names, by):
        row, own = _head(scorer, arms, names), [pairs.get(arm.first.id, []) for arm in arms]
        row["missing"] = scorer.missing(arms, {name for arm in arms for name in arm.first.benchmarks})
        for name, target in targets.items():
            row |= scorer.cells(name, ((arm, target) for arm in arms))
        for name, target in gains.items():
            # An arm with several baselines has no one gain; `compare` shows each.
            row |= _gain(scorer, name, [found[0] for found in own if len(found) == 1], target)
        rows.append(row)
    columns = keys(names) | {"step": NOTE, "seeds": NOTE}
    for name in targets:
        columns |= with_bounds(name, _ranked(scorer))
    for name in gains:
        columns |= with_bounds(name, {**scorer.hints, "signed": "yes"})
    return from_rows(rows, columns | _tail(by))


def level_means(scorer: Scorer, by: Sequence[str]) -> pa.Table:
    """Returns the mean at each difficulty, for each group of arms that agree on `by`."""
    names = row_keys(scorer.study, by)
    rows = [
        _head(scorer, arms, names) | row
        for arms in _rows_of(scorer.study, names, by)
        for row in by_level(scorer, arms) or [{}]
    ]
    columns = keys([*names, "difficulty"]) | {"step": NOTE, "seeds": NOTE}
    return from_rows(rows, columns | with_bounds(scorer.measure, _ranked(scorer)) | _tail(by))


def by_level(scorer: Scorer, arms: Sequence[Arm]) -> list[Row]:
    """Returns a row for each difficulty, with the mean of some arms and its interval."""
    targets = [(arm, scorer.levels(arm)) for arm in arms]
    return [
        {"difficulty": level} | scorer.cells(scorer.measure, ((arm, own.get(level)) for arm, own in targets))
        for level in sorted({level for _, own in targets for level in own})
    ]


def training_means(study: Study, by: Sequence[str], step: Step = "all") -> pa.Table:
    """Returns each training metric's mean by step, for each group of arms that agree on `by`."""
    names, rows = row_keys(study, by), []
    metrics: dict[str, Hints] = {}
    for arms in _rows_of(study, names, by):
        head = arms[0].labels(names) | {"pooled": averaged_over(study, arms)}
        for own, values in by_step(study, arms, step).items():
            metrics |= dict.fromkeys(values, VALUE)
            means = {name: fmean(numbers) for name, numbers in values.items()}
            rows.append(head | {"step": own, "trials": max(map(len, values.values()), default=0)} | means)
    return from_rows(rows, keys(names) | {"step": KEY, "trials": NOTE} | metrics | {"pooled": NOTE})


def by_step(
    study: Study, arms: Sequence[Arm], step: Step = "all", only: Container[int] | None = None
) -> dict[int, dict[str, list[float]]]:
    """Returns, by step, each training metric's values in the trials that reached it. `only` limits what is read."""
    found: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in (trial for arm in arms for trial in arm.trials):
        for row in study.training(trial.id, only).to_pylist():
            own = row.pop("step")
            for name, value in row.items() if step == "all" or own in trial.at(step) else ():
                if value is not None:
                    found[own][name].append(value)
    return dict(sorted(found.items()))


def _rows_of(study: Study, names: Sequence[str], by: Sequence[str]) -> list[list[Arm]]:
    return group(set_apart(arms_of(study), names if by else ()), names)


def _gain(scorer: Scorer, name: str, pairs: Sequence[Pair], target: Target) -> Row:
    terms = [found.scores for pair in pairs if (found := pair.difference(scorer, target))]
    if not terms:
        return {}
    estimate = ProblemScores.mean(terms).estimate()
    low, high = estimate.difference_interval(scorer.is_rate)
    return {name: tidy(estimate.mean), f"{name}_low": tidy(low), f"{name}_high": tidy(high)}


def _head(scorer: Scorer, arms: Sequence[Arm], names: Sequence[str]) -> Row:
    steps = {step for arm in arms for step in arm.first.at(scorer.step)}
    counted = list(filter(scorer.has_results, arms))
    notes = {"missing": scorer.missing(arms), "pooled": averaged_over(scorer.study, arms, counted)}
    return arms[0].labels(names) | {"step": steps.pop() if len(steps) == 1 else None, "seeds": 0} | notes


def _tail(by: Sequence[str]) -> dict[str, Hints]:
    return {"missing": NOTE} | ({"pooled": NOTE} if by else {})


def _ranked(scorer: Scorer) -> Hints:
    return {**scorer.hints, "best": scorer.info.best} if scorer.info.best else scorer.hints
