"""Puts a table of comparisons into sentences that claim no more than it shows."""

from statistics import median

import pyarrow as pa

from curricle_dashboards.analysis.arms import arms_of, show
from curricle_dashboards.analysis.comparison import Baseline, pairs_of
from curricle_dashboards.analysis.statistics import ALPHA
from curricle_dashboards.columns import KEY, Row, hints_of
from curricle_dashboards.study import Study, format_value
from curricle_dashboards.tables.display import number

MAX_CLAIMS = 6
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


def overview(comparisons: pa.Table) -> list[str]:
    """Returns sentences on how many differences are beyond noise, and what the study could have found."""
    rows, hints = _tested(comparisons), hints_of(comparisons.schema.field("detectable"))
    if not rows:
        return ["No comparison has results on both sides yet."]
    real = sum(row["p_holm"] < ALPHA for row in rows)
    alone = sum("one seed" in row["verdict"] for row in rows)
    count = f"{len(rows):,} differences" if rows[1:] else "1 difference"
    noise = "the problems' noise" if alone == len(rows) else "noise"
    said = [
        f"{real:,} of {count} {'is' if real == 1 else 'are'} beyond {noise}, at the 5% level with Holm's correction."
        if real
        else f"No difference is shown beyond noise ({len(rows):,} tested, at the 5% level with Holm's correction)."
    ]
    if unconfirmed := sum(row["p"] < ALPHA <= row["p_holm"] for row in rows):
        said.append(
            f"Unconfirmed: {unconfirmed:,} would pass alone but not after the correction, "
            f"where chance gives about {ALPHA * len(rows):.1f}."
        )
    if sizes := [row["detectable"] for row in rows if row["detectable"]]:
        size = median(sizes)
        difference = number(size, hints) + UNITS[hints["unit"]]
        said.append(
            "The study is too small to find a difference of any size reliably: add seeds, or make fewer comparisons."
            if hints["unit"] == "rate" and size > 1
            else f"In the median comparison it would find a true difference of {difference} "
            "four times in five. Smaller ones may be there unseen."
        )
    if alone:
        which = "All" if alone == len(rows) else f"{alone:,}"
        said.append(f"{which} rest on one seed only: they describe those runs, and another seed could undo them.")
    if lacking := len(comparisons) - comparisons["missing"].null_count:
        said.append(f"Failed or unfinished trials are left out of {lacking:,} of the {len(comparisons):,} rows.")
    if confounded := len(comparisons) - comparisons["also_differs"].null_count:
        said.append(f"In {confounded:,} of the {len(comparisons):,} rows other settings differ too: see also_differs.")
    return said


def claims(comparisons: pa.Table) -> list[str]:
    """Returns a sentence for each of the largest differences beyond noise, and then for the unconfirmed ones."""
    hints = hints_of(comparisons.schema.field("difference"))
    names = [f.name for f in comparisons.schema if hints_of(f) == KEY and f.name not in ("baseline", "on")]
    values = {name: comparisons[name].drop_null().to_pylist() for name in names}
    notable = [row for row in _tested(comparisons) if row["p"] < ALPHA]
    said = []
    for row in sorted(notable, key=lambda row: (row["p_holm"] >= ALPHA, -abs(row["difference"])))[:MAX_CLAIMS]:
        arm = ", ".join(show(name, row[name], values[name]) for name in names if row[name] is not None)
        size, low, high = (number(row[f"difference{side}"], hints) for side in ("", "_low", "_high"))
        notes = ["one seed only" if "one seed" in row["verdict"] else f"{row['seeds']} seeds"]
        notes += [f"averaged over {row['pooled']}"] if row.get("pooled") else []
        sentence = f"{arm}: {size} [{low}, {high}] on {row['on']} against {row['baseline']}; {'; '.join(notes)}."
        said.append(sentence if row["p_holm"] < ALPHA else f"Unconfirmed: {sentence}")
    return said + ([f"And {len(notable) - MAX_CLAIMS:,} more in the first table."] if notable[MAX_CLAIMS:] else [])


def _tested(comparisons: pa.Table) -> list[Row]:
    return [row for row in comparisons.to_pylist() if row["p"] is not None]
