"""Is this difference real? Pairs each arm with its baseline, seed by seed and problem by problem."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import pyarrow as pa

from curricle_dashboards.analysis.arms import (
    Arm,
    arms_of,
    averaged_over,
    bucket,
    determined,
    row_keys,
    title,
    unequal_conditions,
)
from curricle_dashboards.analysis.scores import ProblemScores, Scorer, Target, tidy
from curricle_dashboards.analysis.splits import SPLITS, split_weights
from curricle_dashboards.analysis.statistics import ALPHA, MeanEstimate, holm
from curricle_dashboards.columns import NOTE, VALUE, Hints, Row, from_rows, keys, with_bounds
from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Study, format_value, spell_levels

Baseline = Mapping[str, str]
"""Axes and their values, as typed."""
P_VALUE = {"role": "value", "unit": "p"}


@dataclass(frozen=True)
class Difference:
    """An arm's scores less its baseline's."""

    scores: ProblemScores
    base: ProblemScores
    """The baseline, over the same seeds."""
    paired: bool
    """Both sides answered the same problems."""


@dataclass(frozen=True)
class Pair:
    """An arm and its baseline."""

    arm: Arm
    base: Arm

    def values(self, names: Sequence[str]) -> tuple[Any, ...]:
        """Returns the values of both sides in the named columns."""
        return self.arm.values(names) + self.base.values(names)

    def difference(self, scorer: Scorer, target: Target) -> Difference | None:
        """Returns the difference on a target, or None if a side has no result there."""
        own, base = scorer.scores(self.arm, target), scorer.scores(self.base, target)
        if not own or not base:
            return None
        paired = own.strata.keys() == base.strata.keys()
        return Difference(ProblemScores.sum([(1, own), (-1, base)]), ProblemScores.sum([(0, own), (1, base)]), paired)

    def also_differs(self, baseline: Baseline) -> list[str]:
        """Returns what else could explain a difference. A section's own settings come with its name."""
        own, base = self.arm.first, self.base.first
        names = [name for name in own.settings | base.settings if own.settings.get(name) != base.settings.get(name)]
        if not own.steps or not base.steps:
            names = [name for name in names if name in ("model", "dataset") or name.startswith("eval.")]
        else:
            sections = {"capo" if name.startswith("capo") else name for name in baseline} - {"dataset"}
            names = [n for n in names if n != "seed" and n.partition(".")[0] not in sections]
        return [
            name for name in dict.fromkeys([*names, *unequal_conditions([self.arm, self.base])]) if name not in baseline
        ]

    def splits(self, scorer: Scorer) -> dict[str, Target]:
        """Returns the splits over the levels that both sides answered, and that both or neither trained on.

        An untrained model has no split of its own, so it takes the other side's.
        """
        if self._agree(scorer):
            return scorer.splits(self.arm)
        sides = [side.first for side in (self.arm, self.base) if side.first.steps] or [self.arm.first]
        answered = scorer.levels(self.base)
        parts = {level: part for level, own in scorer.levels(self.arm).items() if level in answered for part in own}
        trained = {level: [level in side.train_levels for side in sides] for level in parts}
        inside = [part for level, part in parts.items() if all(trained[level])]
        return split_weights(inside, [part for level, part in parts.items() if not any(trained[level])])

    def narrowed(self, scorer: Scorer, split: str) -> str | None:
        """Returns a note if a split is over other levels here than in the summary of either side."""
        if self._agree(scorer) or self.arm.first.level_set != self.base.first.level_set:
            return None
        own, base = (scorer.splits(side) for side in (self.arm, self.base))
        target = self.splits(scorer).get(split)
        if not own or not base or own.get(split) == base.get(split) == target:
            return None
        levels = spell_levels([level for _, level in target or () if isinstance(level, int)])
        return f"levels (compared on {levels})" if target else "levels (none in common)"

    def _agree(self, scorer: Scorer) -> bool:
        trained_alike = self.arm.first.train_levels == self.base.first.train_levels
        return trained_alike and scorer.levels(self.arm).keys() == scorer.levels(self.base).keys()


def pairs_of(study: Study, arms: Sequence[Arm], baseline: Baseline) -> list[Pair]:
    """Returns each arm with the baseline that agrees with it on every other axis that matters to both."""
    study.check_axes(list(baseline), "--baseline")
    if "seed" in baseline:
        raise RequestError("--baseline seed: seeds are the noise that differences are measured against")
    typed = " ".join(f"{name}={value}" for name, value in baseline.items())
    bases = [arm for arm in arms if all(_equal(arm.first.labels[name], text) for name, text in baseline.items())]
    if not bases:
        present = dict.fromkeys(" ".join(map(format_value, arm.values(baseline))) for arm in arms)
        raise RequestError(f"--baseline {typed} matches no trial. Values there: {', '.join(list(present)[:20])}")
    free = determined(arms, list(baseline), study.axes)
    if "model" in baseline:  # no two models share a revision
        free.append("model.revision")
    fixed = [axis for axis in study.axes if axis not in free and axis not in baseline]
    exact, pairs = bucket(bases, lambda base: base.values(fixed)), []
    for arm in arms:
        if arm not in bases and not all(map(arm.ignores, baseline)):
            own = exact.get(arm.values(fixed)) or [base for base in bases if _compatible(arm, base, fixed)]
            pairs += [Pair(arm, base) for base in own]
    return pairs


def _equal(value: Any, text: str) -> bool:
    with suppress(ValueError):
        if isinstance(value, int | float) and value == float(text):
            return True
    return text.lower() in (format_value(value).lower(), "null" if value is None else None)


def _compatible(arm: Arm, base: Arm, axes: Sequence[str]) -> bool:
    return all(arm.ignores(a) or base.ignores(a) or arm.first.labels[a] == base.first.labels[a] for a in axes)


def compare(
    scorer: Scorer, baselines: Sequence[Baseline], by: Sequence[str] | None = None, on: Sequence[str] = ()
) -> pa.Table:
    """Returns a table with a row for each arm, baseline and set of problems. All rows are one family of tests.

    With `by`, even empty, the paired differences are averaged over every axis but those and the baseline's.
    """
    study = scorer.study
    arms = arms_of(study)
    found = []
    columns: dict[str, Hints] = {}
    offered = dict.fromkeys(name for arm in arms for name in targets_of(scorer, Pair(arm, arm), everything=True))
    if unknown := [name for name in on if offered and name not in offered]:
        raise RequestError(f"--on {unknown[0]}: expected one of {', '.join(offered)}")
    for baseline in baselines:
        pairs = pairs_of(study, arms, baseline)
        if not pairs and len(baselines) == 1:
            raise RequestError(f"no trial differs from the baseline in {' and '.join(baseline)} alone")
        names = row_keys(study, () if by is None else [*by, *baseline])
        columns |= keys(names)
        for members in bucket(pairs, partial(Pair.values, names=names)).values():
            found += _rows(scorer, members, baseline, names, on)
    tested = [(row, estimate) for row, estimate in found if estimate]
    judge([row for row, _ in tested])
    for row, estimate in tested:
        detectable = min(estimate.detectable(len(tested)), 1.0 if scorer.is_rate else inf)
        row["detectable"] = detectable if detectable > 1e-9 else None
    unit = scorer.hints
    columns |= keys(["baseline", "on"]) | {"baseline_value": unit, "value": unit}
    columns |= with_bounds("difference", {**unit, "signed": "yes"}) | {"verdict": VALUE}
    columns |= {"p": P_VALUE, "p_holm": P_VALUE, "detectable": {**unit, "capped": "yes"}, "seeds": NOTE}
    columns |= {"problems": NOTE, "missing": NOTE, "also_differs": NOTE} | ({} if by is None else {"pooled": NOTE})
    return from_rows([row for row, _ in found], columns)


def judge(rows: Sequence[Row]) -> None:
    """Adds `p_holm` to the rows of one family of tests, and puts each one's verdict before its caveat."""
    for row, corrected in zip(rows, holm([row["p"] for row in rows]), strict=True):
        verdict = "higher" if row["difference"] > 0 else "lower"
        if corrected >= ALPHA:
            verdict = "unconfirmed" if row["p"] < ALPHA else "within noise"
        row |= {"p_holm": corrected, "verdict": verdict + row["verdict"]}


def baseline_name(study: Study, pair: Pair, baseline: Baseline, names: Sequence[str]) -> str:
    """Returns what a row with these keys calls its baseline."""
    differing = _differing(pair, baseline, names)
    label = pair.base.first.labels["label"] if "label" in differing else None
    return label or title(study, pair.base, differing) or " ".join(baseline.values())


def _differing(pair: Pair, baseline: Baseline, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in baseline or pair.arm.first.labels[name] != pair.base.first.labels[name]]


def targets_of(scorer: Scorer, pair: Pair, everything: bool) -> dict[str, Target]:
    """Returns what to test. Every test makes the others harder to pass, so gaps and levels need `everything`."""
    shared, named = pair.splits(scorer), scorer.splits(pair.arm) | scorer.splits(pair.base)
    splits = {name: shared.get(name, {}) for name in SPLITS if name in named and (everything or name != "gap")}
    levels = {f"d{level}": target for level, target in scorer.levels(pair.arm).items()} if everything else {}
    return splits | scorer.benchmarks() | levels


def _rows(
    scorer: Scorer, pairs: Sequence[Pair], baseline: Baseline, names: Sequence[str], on: Sequence[str]
) -> list[tuple[Row, MeanEstimate | None]]:
    differing = _differing(pairs[0], baseline, names)
    others = dict.fromkeys(name for pair in pairs for name in pair.also_differs(baseline) if name not in names)
    counted = [pair.arm for pair in pairs if scorer.has_results(pair.arm) and scorer.has_results(pair.base)]
    common = pairs[0].arm.labels(names) | {
        "baseline": baseline_name(scorer.study, pairs[0], baseline, names),
        "missing": scorer.missing(side for pair in pairs for side in (pair.arm, pair.base)),
        "also_differs": ", ".join([*others, *_confounded(pairs[0], baseline, differing)]) or None,
        "pooled": averaged_over(scorer.study, [pair.arm for pair in pairs], counted),
    }
    targets = [targets_of(scorer, pair, bool(on)) for pair in pairs]
    rows: list[tuple[Row, MeanEstimate | None]] = []
    for name in dict.fromkeys(on or (name for own in targets for name in own)):
        terms = [
            found for p, own in zip(pairs, targets, strict=True) if (found := p.difference(scorer, own.get(name, {})))
        ]
        notes = [pair.narrowed(scorer, name) for pair in pairs] if name in SPLITS else []
        if not all(term.paired for term in terms):
            notes.append("problems (unpaired)")
        head = common | {"on": name}
        head["also_differs"] = ", ".join(filter(None, (common["also_differs"], *dict.fromkeys(notes)))) or None
        if not terms:
            rows += [(head | {"verdict": "not comparable"}, None)] if any(notes) else []
            continue
        difference = ProblemScores.mean([term.scores for term in terms])
        estimate, before = difference.estimate(), ProblemScores.mean([term.base for term in terms]).figure
        low, high = estimate.difference_interval(scorer.is_rate)
        cells = {"baseline_value": before, "value": before + estimate.mean, "difference": estimate.mean}
        cells |= {"difference_low": low, "difference_high": high}
        alone = difference.seeds and estimate.seeds == 1
        row: Row = {"seeds": estimate.seeds, "problems": estimate.problems, "p": estimate.p_value(scorer.is_rate)}
        row |= {"verdict": ", one seed only" if alone else ""} | {key: tidy(value) for key, value in cells.items()}
        rows.append((head | row, estimate))
    return rows or [(common | {"verdict": "no results"}, None)]


def _confounded(pair: Pair, baseline: Baseline, differing: Sequence[str]) -> list[str]:
    """Returns the other axes that differ too. A label stands for its method's axes, so those are no surprise."""
    axes = [name for name in pair.also_differs(baseline) if name in differing]
    axes = [name for name in axes if not pair.arm.ignores(name) and not pair.base.ignores(name)]
    return [name for name in axes if "label" not in baseline or name in ("model", "dataset")]
