"""What a study found against one baseline, in sentences that claim no more than its tests show.

The report and `compare` both tell this story.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import pyarrow as pa

from curricle_dashboards.analysis.arms import arms_of, bucket, show
from curricle_dashboards.analysis.comparison import Baseline, compare, pairs_of
from curricle_dashboards.analysis.interactions import interactions
from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.analysis.statistics import ALPHA
from curricle_dashboards.columns import Row
from curricle_dashboards.report import wording
from curricle_dashboards.report.wording import counted, listed
from curricle_dashboards.study import Study, format_value
from curricle_dashboards.tables.display import number

MAX_CONFIRMED, MAX_UNCONFIRMED = 10, 3
UNITS = {"rate": " points", "tokens": " tokens", "number": ""}
CONTROLS = {"curriculum": "standard", "capo_switch": 0.0}


def default_baselines(study: Study) -> list[Baseline]:
    """Returns the papers' controls where the sweep varies them, or else the first value of another axis."""
    arms = arms_of(study)
    others = sorted((axis for axis in study.axes if axis not in CONTROLS), key=lambda axis: axis == "model")
    found: list[Baseline] = []
    for axis in (*CONTROLS, *others):
        values = [arm.first.labels[axis] for arm in arms if not arm.ignores(axis)]
        if values and axis not in ("dataset", "superseded") and (axis in CONTROLS or not found):
            value = CONTROLS[axis] if axis in CONTROLS and CONTROLS[axis] in values else values[0]
            baseline = {axis: repr(value).removesuffix(".0") if isinstance(value, float) else format_value(value)}
            found += [baseline] if pairs_of(study, arms, baseline) else []
    return found


def kept_apart(study: Study) -> list[str]:
    """Returns the axes that findings are never averaged over."""
    return ["dataset"] if "dataset" in study.axes else []


def headline_targets(scorer: Scorer) -> list[str]:
    """Returns the splits, the averages of benchmarks, and the benchmarks that are in no average."""
    splits = {name for arm in arms_of(scorer.study) for name in scorer.splits(arm)}
    averaged = {name for members in scorer.study.averages.values() for name in members}
    return [name for name in ("in_dist", "ood") if name in splits] + [
        n for n in scorer.benchmarks() if n not in averaged
    ]


@dataclass(frozen=True)
class Finding:
    """A claim, a sentence of evidence for each set of problems on which it holds, and a row that it is about."""

    claim: str
    evidence: tuple[str, ...]
    confirmed: bool
    size: float
    row: Row

    @property
    def text(self) -> str:
        """The claim and its evidence."""
        return " ".join([self.claim, *self.evidence])


class _Side(NamedTuple):
    value: str
    effect: float
    low: float
    high: float


class Story:
    """The main effects against one baseline, their interactions with the other axes, and both in words.

    The main effects are a few broad questions. With three seeds, correcting for dozens of narrow ones would hide any
    effect.
    """

    def __init__(self, scorer: Scorer, baseline: Baseline, on: Sequence[str] = ()) -> None:
        self._scorer, self._study, self.baseline = scorer, scorer.study, baseline
        self.by, self.on = kept_apart(scorer.study), list(on or headline_targets(scorer))
        self.effects = compare(scorer, [baseline], self.by, self.on)
        self.interactions = interactions(scorer, baseline, self.by, self.on)
        self.base = pairs_of(self._study, arms_of(self._study), baseline)[0].base.labels(baseline)
        self._rows = _tested(self.effects)
        self._measure, self._unit = wording.measure_name(scorer.info), UNITS[scorer.info.unit]
        tests = bucket(self.interactions.to_pylist(), self._key)
        found = [own for row in self._rows for own in self._about(row, tests.get(self._key(row), []))]
        merged = [
            replace(same[0], evidence=tuple(own.evidence[0] for own in same), size=max(own.size for own in same))
            for same in bucket(found, lambda finding: finding.claim).values()
        ]
        self._found = sorted(merged, key=lambda finding: (not finding.confirmed, -finding.size))

    @property
    def heading(self) -> str:
        """What everything is compared with."""
        better = f" (lower {self._measure} is better)" if self._scorer.info.best == "min" else ""
        return f"Compared with {wording.setting(self._study, self.base)}{better}"

    @property
    def findings(self) -> list[Finding]:
        """The largest confirmed effects, and then the largest that are not."""
        kinds = bucket(self._found, lambda finding: finding.confirmed)
        return kinds.get(True, [])[:MAX_CONFIRMED] + kinds.get(False, [])[:MAX_UNCONFIRMED]

    @property
    def remainder(self) -> list[str]:
        """Sentences on the settings that `findings` does not name."""
        if not self._rows:
            return ["No comparison has results on both sides yet."]
        notable = {self._subject(finding.row) for finding in self._found}
        said = []
        if quiet := [name for name in dict.fromkeys(map(self._subject, self._rows)) if name not in notable]:
            names = f"The other {len(quiet)} settings" if quiet[6:] else wording.opening(listed(quiet))
            names = f"The {len(quiet)} settings" if quiet[6:] and not notable else names
            said.append(f"{names} made no measurable difference to {self._measure}.")
        if untold := [finding for finding in self._found if finding not in self.findings]:
            confirmed = sum(finding.confirmed for finding in untold)
            said.append(f"The tables have {counted(len(untold), 'smaller finding')}, {confirmed or 'none'} confirmed.")
        return said

    @property
    def caveats(self) -> list[str]:
        """Sentences on how far the findings can be trusted."""
        rows, said = self._rows, []
        if not rows:
            return []
        if over := dict.fromkeys(part for row in rows for part in (row["pooled"] or "").split(", ") if part):
            said.append(f"Unless it says otherwise, a difference is averaged over {listed(map(_spelt, over))}.")
        if any(not finding.confirmed for finding in self._found):
            tests = len(rows) + len(self.interactions)
            said.append(
                f'"May" marks a result that would pass alone, but not after correcting for the {tests:,} tests made. '
                f"Chance alone gives about {ALPHA * tests:.1f} of those."
            )
        said += self._power()
        if alone := sum("one seed" in row["verdict"] for row in rows):
            which = "The differences" if alone == len(rows) else f"{alone:,} of the {len(rows):,} differences"
            said.append(f"{which} rest on one seed only: they describe those runs, and another seed could undo them.")
        if lacking := sum(bool(row["missing"]) for row in rows):
            said.append(f"Trials without a result are left out of {lacking:,} of {counted(len(rows), 'difference')}.")
        if others := dict.fromkeys(row["also_differs"] for row in self.effects.to_pylist() if row["also_differs"]):
            if "label" in self.baseline:  # a named method is its settings
                said.append(f"The methods differ in {'; '.join(others)}. Any of that could be the cause.")
            else:
                said.append(f"The two sides also differ in {'; '.join(others)}, which could explain a difference.")
        return said

    def lines(self, table: pa.Table) -> list[str]:
        """Returns the story as `compare` prints it below a table of its own."""
        rows, said = _tested(table), []
        if len(rows) > len(self._rows) and "axis" not in table.column_names:
            real = sum(row["p_holm"] < ALPHA for row in rows)
            said.append(
                f"The table's {len(rows):,} narrow comparisons are corrected together, confirming {real or 'none'}. "
                "The findings below, which the report has too, pool them into a few stronger tests.\n"
            )
        told = [*(finding.text for finding in self.findings), *self.remainder]
        return [*said, f"{self.heading}:", *(f"- {text}" for text in told), *self.caveats]

    def _power(self) -> list[str]:
        if not (sizes := [row["detectable"] for row in self._rows if row["detectable"]]):
            return []
        if not self._scorer.is_rate or median(sizes) < 1:
            size = number(median(sizes), dict(self._scorer.hints)) + self._unit
            return [f"A true difference of {size} would be confirmed four times in five. Smaller ones may go unseen."]
        if any(finding.confirmed for finding in self._found):
            return ["With so few seeds and problems, even large differences may go unseen."]
        return ["The study is too small to find a difference of any size reliably: add seeds, or compare less."]

    def _about(self, row: Row, tests: Sequence[Row]) -> Iterator[Finding]:
        """Yields what there is to say of one main effect. A mean over effects that differ is not said on its own."""
        differs = False
        for own in bucket(tests, lambda test: test["axis"]).values():
            sides, confirmed = _sides(own), any(test["p_holm"] < ALPHA for test in own)
            best, worst = sides[0], sides[-1]
            reverses = best.low > 0 > worst.high
            wide = best.effect > 0 > worst.effect and best.effect - worst.effect > (row["detectable"] or 0)
            # Chance gives many unconfirmed interactions, so only those that would change a conclusion are told.
            if confirmed or (any(test["p"] < ALPHA for test in own) and (reverses or wide)):
                yield self._dependence(row, own[0]["axis"], sides, confirmed)
                differs |= confirmed or reverses
        if row["p"] < ALPHA and not differs:
            confirmed, verb = row["p_holm"] < ALPHA, "raised" if row["difference"] > 0 else "lowered"
            claim = f"{self._subject(row)} {verb if confirmed else f'may have {verb}'} {self._measure}."
            side = _Side("", row["difference"], row["difference_low"], row["difference_high"])
            yield self._finding(row, claim, confirmed, [side], abs(side.effect))

    def _dependence(self, row: Row, axis: str, sides: Sequence[_Side], confirmed: bool) -> Finding:
        values = {format_value(value): value for value in self._study.values[axis]}
        named = [side._replace(value=f" with {show(axis, values[side.value], values.values())}") for side in sides]
        verb = "depends" if confirmed else "may depend"
        claim = f"the effect of {self._subject(row)} on {self._measure} {verb} on the {wording.nouns(axis)[0]}."
        return self._finding(row, claim, confirmed, named, sides[0].effect - sides[-1].effect)

    def _finding(self, row: Row, claim: str, confirmed: bool, sides: Sequence[_Side], size: float) -> Finding:
        sizes: list[str] = []
        for side in sides:
            effect, low, high = (number(own, {**self._scorer.hints, "signed": "yes"}) for own in side[1:])
            unit, interval = ("", "") if sizes else (self._unit, "95% interval ")
            sizes.append(f"{effect}{unit}{side.value} ({interval}{low} to {high})")
        claim = f"on {row['dataset']}, {claim}" if self.by and "dataset" not in self.baseline else claim
        evidence = f"{wording.place(self._study, row['on'])}: {listed(sizes)}."
        return Finding(wording.opening(claim), (wording.opening(evidence),), confirmed, size, row)

    def _key(self, row: Row) -> tuple[str, ...]:
        return tuple(format_value(row[name]) for name in (*self.by, *self.baseline, "baseline", "on"))

    def _subject(self, row: Row) -> str:
        return wording.setting(self._study, {axis: row[axis] for axis in self.baseline})


def _sides(tests: Sequence[Row]) -> list[_Side]:
    """Returns the effect at each value of one axis, from the highest to the lowest."""
    named = [(test, "at", "effect") for test in tests] + ([] if tests[1:] else [(tests[0], "against", "other_effect")])
    sides = (_Side(test[at], *(test[name + end] for end in ("", "_low", "_high"))) for test, at, name in named)
    return sorted(sides, key=lambda side: -side.effect)


def _spelt(pooled: str) -> str:
    """Returns `model (2)` as `2 models`, and `model (1 of 2)` as `1 of 2 models`."""
    return re.sub(r"(.*) \((.*)\)", lambda match: f"{match[2]} {wording.nouns(match[1])[1]}", pooled)


def _tested(comparisons: pa.Table) -> list[Row]:
    return [row for row in comparisons.to_pylist() if row["p"] is not None]
