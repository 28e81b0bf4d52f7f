"""Every mean, interval and test that the page can show, worked out in advance."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil, fsum, isfinite
from typing import Any

import pyarrow as pa

from curricle_dashboards.analysis.arms import Arm
from curricle_dashboards.analysis.comparison import compare
from curricle_dashboards.analysis.gui import GuiScorer
from curricle_dashboards.analysis.scores import Scorer, tidy
from curricle_dashboards.analysis.series import Series
from curricle_dashboards.columns import hints_of
from curricle_dashboards.report.findings import Story, headline_targets
from curricle_dashboards.study import Study
from curricle_dashboards.tables import summaries
from curricle_dashboards.tables.display import Cell, display

TRAINING_POINTS = 12_000
"""The steps of all settings together that the page keeps. A larger study keeps every second, third or later one."""
GUI_TABLES = {"gui": "GUI tasks: Type, GR, SR and strict SR", "screenspot": "ScreenSpot-Pro by group"}
Json = dict[str, Any]


def points(series: Series, arms: Sequence[Arm]) -> dict[str, list[Json]]:
    """Returns, by measure, setting and step, `[mean, low, high, seeds]` for each split, benchmark and level."""
    found: dict[str, list[Json]] = {measure: [{} for _ in arms] for measure in series.measures}
    for place, arm in enumerate(arms):
        for measure, step, own, missing in series.over_steps(arm):
            # Only the mean keeps all its digits, which would double the size of the rest.
            finite = {on: point for on, point in own.items() if isfinite(point.high - point.low)}
            values = {on: (tidy(p.mean), round(p.low, 7), round(p.high, 7), p.seeds) for on, p in finite.items()}
            found[measure][place][str(step)] = {"values": values, "missing": missing}
    return found


def ends(points: Sequence[Json], arms: Sequence[Arm]) -> list[Json]:
    """Returns a measure's points at step 0 and the final step alone, which is all that most views have to unpack."""
    kept = (("0", str(arm.first.steps)) for arm in arms)
    return [{step: own[step] for step in steps if step in own} for own, steps in zip(points, kept, strict=True)]


def training(study: Study, arms: Sequence[Arm]) -> tuple[int, dict[str, Json]]:
    """Returns the stride between the steps kept, and by metric and setting `[step, mean, least, most, trials]`."""
    stride = max(1, ceil(sum(max(trial.step for trial in arm.trials) for arm in arms) / TRAINING_POINTS))
    found: dict[str, Json] = defaultdict(lambda: defaultdict(list))
    for place, arm in enumerate(arms):
        switch, ends = arm.first.switch_step, (trial.step for trial in arm.trials)
        kept = {1, switch, switch + 1, *ends, *range(0, arm.first.steps + 1, stride)}
        for step, metrics in summaries.by_step(study, [arm], only=kept).items():
            for name, values in metrics.items():
                if isfinite(sum(values)):
                    spread = (float(f"{own:.4g}") for own in (fsum(values) / len(values), min(values), max(values)))
                    found[name][str(place)].append((step, *spread, len(values)))
    return stride, found


def final_tables(series: Series, measure: str, stories: Sequence[Story]) -> Json:
    """Returns a measure's tables at the final step: the results, the comparisons, and each trial's own scores."""
    scorer, targets = series.scorer(measure), headline_targets(series.scorer(measure))

    def scores(arm: Arm) -> dict[str, float]:
        known = scorer.splits(arm) | scorer.benchmarks()
        own = scorer.points(arm, {name: known[name] for name in targets if name in known})
        return {name: tidy(point.mean) for name, point in own.items()}

    return {
        "results": list(_results(scorer, series.scorer(measure, 0), stories)),
        "comparisons": [_comparisons(scorer, story) for story in stories],
        "headlines": targets,
        "trials": [scores(Arm((trial,))) for trial in series.study.trials],
    }


def _results(scorer: Scorer, start: Scorer, stories: Sequence[Story]) -> Iterator[Json]:
    if any(trial.level_set for trial in scorer.study.trials):
        table = summaries.summary(scorer, start=start)
        yield _table("In and out of distribution", table, ["export", "--table", "summary"])
    if scorer.benchmarks():
        table = summaries.benchmarks(scorer, baseline=stories[-1].baseline if stories else None)
        yield _table(
            "Benchmarks", table, ["export", "--table", "benchmarks", *(_flags(stories[-1]) if stories else ())]
        )
    for name, title in GUI_TABLES.items() if scorer.benchmarks() and scorer.measure == "accuracy" else ():
        if (own := GuiScorer(scorer.study, table=name)).benchmarks():
            yield _table(title, summaries.benchmarks(own), ["export", "--table", name])


def _comparisons(scorer: Scorer, story: Story) -> Json:
    command = ["compare", *_flags(story)]
    on = ["--on", ",".join(story.on)] if story.on else []
    by = ["--by", ",".join(dict.fromkeys([*story.by, *story.baseline]))]
    tables = [_table("Main effects", story.effects, [*command, *by, *on])]
    if len(story.interactions):
        tables.append(
            _table("Does an effect depend on something else?", story.interactions, [*command, "--interactions"])
        )
    if len(every := compare(scorer, [story.baseline])) > len(story.effects):
        tables.append(_table("Each setting against its own baseline", every, command))
    told = [(finding.claim, *finding.evidence) for finding in story.findings] + [(own,) for own in story.remainder]
    return {"heading": story.heading, "findings": told, "caveats": story.caveats, "tables": tables}


def _flags(story: Story) -> list[str]:
    return [word for axis, value in story.baseline.items() for word in ("--baseline", f"{axis}={value}")]


def _table(title: str, table: pa.Table, command: Sequence[str]) -> Json:
    """Returns a table with each cell as `[value, low, high, text, interval, bold]`, and the command that makes it."""
    shown, data = display(table), table.to_pydict()
    columns = [
        {"name": name, "numeric": numeric, "key": hints_of(table.schema.field(name)).get("role") == "key"}
        for name, numeric in zip(shown.header, shown.numeric, strict=True)
    ]

    def cell(name: str, row: int, own: Cell) -> tuple[Any, ...]:
        low, high = (data[f"{name}_{end}"][row] if own.interval else None for end in ("low", "high"))
        return data[name][row], low, high, own.text, own.interval, own.bold

    rows = [
        [cell(name, row, own) for name, own in zip(shown.header, cells, strict=True)]
        for row, cells in enumerate(shown.rows)
    ]
    return {"title": title, "columns": columns, "rows": rows, "command": command}
