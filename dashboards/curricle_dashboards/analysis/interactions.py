"""Does an effect depend on another axis? Tests the difference between its sizes, paired by seed and by problem."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from curricle_dashboards.analysis.arms import arms_of, bucket, row_keys
from curricle_dashboards.analysis.comparison import P_VALUE, Baseline, Pair, baseline_name, judge, pairs_of, targets_of
from curricle_dashboards.analysis.scores import ProblemScores, Scorer, tidy
from curricle_dashboards.columns import NOTE, VALUE, Row, from_rows, keys, with_bounds
from curricle_dashboards.study import format_value

Effects = dict[Pair, ProblemScores]
"""Each pair's difference from its baseline."""


def interactions(scorer: Scorer, baseline: Baseline, by: Sequence[str], on: Sequence[str] = ()) -> pa.Table:
    """Returns a row for each averaged difference of `compare`, axis that it is averaged over, and value of that axis.

    A row tests the effect at that value against the mean effect at the others, so an axis of two values has one row.
    All rows are one family of tests.
    """
    study = scorer.study
    names, rows = row_keys(study, [*by, *baseline]), []
    axes = [axis for axis in study.axes if axis not in names]
    for pairs in bucket(pairs_of(study, arms_of(study), baseline), partial(Pair.values, names=names)).values():
        head = pairs[0].arm.labels(names) | {"baseline": baseline_name(study, pairs[0], baseline, names)}
        targets = {pair: targets_of(scorer, pair, bool(on)) for pair in pairs}
        for name in dict.fromkeys(on or (name for own in targets.values() for name in own)):
            differences = {pair: pair.difference(scorer, own.get(name, {})) for pair, own in targets.items()}
            effects = {pair: difference.scores for pair, difference in differences.items() if difference}
            for axis, groups in _divisions(effects, axes):
                rows += [head | {"on": name, "axis": axis} | row for row in _tests(scorer, effects, groups)]
    judge(rows)
    signed, columns = {**scorer.hints, "signed": "yes"}, keys([*names, "baseline", "on", "axis", "at"])
    columns["against"] = NOTE
    for name in ("effect", "other_effect", "difference"):
        columns |= with_bounds(name, signed)
    return from_rows(
        rows, columns | {"verdict": VALUE, "p": P_VALUE, "p_holm": P_VALUE, "seeds": NOTE, "missing": NOTE}
    )


def _divisions(effects: Effects, axes: Sequence[str]) -> Iterator[tuple[str, dict[Any, list[Pair]]]]:
    """Yields each axis with the pairs by its value, unless an earlier axis divides them in the same way."""
    seen = []
    for axis in axes:
        groups: dict[Any, list[Pair]] = {}
        for pair in effects:
            if not pair.arm.ignores(axis):
                groups.setdefault(pair.arm.first.labels[axis], []).append(pair)
        if len(groups) > 1 and list(groups.values()) not in seen:
            seen.append(list(groups.values()))
            yield axis, groups


def _tests(scorer: Scorer, effects: Effects, groups: dict[Any, list[Pair]]) -> Iterator[Row]:
    def cells(name: str, mean: float, interval: tuple[float, float], scale: int = 1) -> Row:
        values = zip((name, f"{name}_low", f"{name}_high"), (mean, *interval), strict=True)
        return {column: tidy(scale * value) for column, value in values}

    means = {value: ProblemScores.mean([effects[pair] for pair in pairs]) for value, pairs in groups.items()}
    everyone = [pair for pairs in groups.values() for pair in pairs]
    aligned = dict(zip(everyone, ProblemScores.aligned([effects[pair] for pair in everyone]), strict=True))
    terms = {value: ProblemScores.mean([aligned[pair] for pair in pairs]) for value, pairs in groups.items()}
    missing = scorer.missing(side for pair in everyone for side in (pair.arm, pair.base))
    for value in list(groups)[: 1 if len(groups) == 2 else None]:
        others = [other for other in groups if other != value]
        sides = {"effect": means[value], "other_effect": ProblemScores.mean([means[other] for other in others])}
        row: Row = {"at": format_value(value), "against": "the others" if others[1:] else format_value(others[0])}
        for name, scores in sides.items():
            estimate = scores.estimate()
            row |= cells(name, estimate.mean, estimate.difference_interval(scorer.is_rate))
        # Halved, a difference between two differences of rates lies within -1 and 1, as the intervals assume.
        halved = ProblemScores.sum([(0.5, terms[value]), *((-0.5 / len(others), terms[own]) for own in others)])
        half = halved.estimate()
        row |= cells("difference", half.mean, half.difference_interval(scorer.is_rate), scale=2)
        caveat = ", one seed only" if halved.seeds and half.seeds == 1 else ""
        yield row | {"p": half.p_value(scorer.is_rate), "verdict": caveat, "seeds": half.seeds, "missing": missing}
