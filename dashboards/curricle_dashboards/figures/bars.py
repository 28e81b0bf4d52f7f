"""Figures of one step's results as bars, beside those of the untrained model."""

from collections.abc import Sequence
from dataclasses import replace

from curricle_dashboards.analysis.arms import Arm, arms_of, bucket, group, show
from curricle_dashboards.analysis.splits import SPLITS
from curricle_dashboards.figures.chart import Chart, Panel, Point, Series, present
from curricle_dashboards.figures.layout import FigureRequest, Layout, parts, require, start_look

Place = tuple[str, str, list[Arm]]
"""A group of bars: its name, the split or benchmark that it shows, and its arms."""


def splits(request: FigureRequest) -> Chart:
    """Returns bars for in and out of distribution and their gap, by colour and by model or another axis."""
    scorer = request.scorer
    arms = [arm for arm in arms_of(scorer.study) if arm.first.level_set]
    names = parts(request.on, SPLITS, [scorer], arms)
    require(names, "no trial has results by difficulty at this step")
    layout = Layout(request, ("curriculum", "label", "algorithm"), arms)
    along = next((name for name in ("model", "algorithm", *layout.facets) if name in layout.facets), None)
    rest = [name for name in layout.facets if name != along]

    def place(arm: Arm) -> str:
        return show(along, arm.first.labels[along], scorer.study.values[along]) if along else ""

    panels = [
        _panel(layout, layout.heading(own[0], name, rest), [(key, name, a) for key, a in bucket(own, place).items()])
        for own in group(layout.arms, rest)
        for name in names
    ]
    return Chart(panels, "", scorer.info.title, layout.note, across=len(names))


def benchmarks(request: FigureRequest) -> Chart:
    """Returns bars for each benchmark and average."""
    scorer, arms = request.scorer, arms_of(request.scorer.study)
    names = parts(request.on, scorer.benchmarks(), [scorer], arms)
    require(names, "no trial has results on a benchmark at this step")
    layout = Layout(request, ("label", "capo_switch", "curriculum", "algorithm"), arms)
    panels = [_panel(layout, layout.heading(own[0]), [(name, name, own) for name in names]) for own in layout.groups()]
    return Chart(panels, "", scorer.info.title, layout.note)


def _panel(layout: Layout, title: str, places: Sequence[Place]) -> Panel:
    everyone = list(dict.fromkeys(arm for _, _, arms in places for arm in arms))
    series = _before_training(layout, places, everyone)
    for look, members in layout.series(everyone):
        points = (layout.point([arm for arm in arms if arm in members], part) for _, part, arms in places)
        series.append(Series(look, "bars", present(dict(enumerate(points)))))
    return Panel(title, series, places=[name for name, _, _ in places])


def _before_training(layout: Layout, places: Sequence[Place], everyone: Sequence[Arm]) -> list[Series]:
    """Returns the grey bars: one series if all colours began alike, and otherwise one for each colour."""
    if layout.scorer.step == 0 or not all(arm.first.steps for arm in everyone):  # a colour shows them already
        return []
    starts: dict[str, dict[float, Point | None]] = {}
    for look, members in layout.series(everyone):
        points = (layout.point([a for a in arms if a in members], part, layout.start) for _, part, arms in places)
        starts[look.name] = dict(enumerate(points))
    common: dict[float, Point] = {}
    agree = all(common.setdefault(x, p)[0] == p[0] for own in starts.values() for x, p in present(own).items())
    look = start_look(everyone)
    if agree:
        series = [Series(look, "bars", present(common))]
    else:
        series = [
            Series(replace(own, name=f"{own.name}, {look.name}", faint=True), "bars", present(starts[own.name]))
            for own, _ in layout.series(everyone)
        ]
    if any(arm.first.warm_started for arm in everyone):  # then step 0 is not the zero-shot trials' model
        points = (layout.point(_untrained(layout, arms), part) for _, part, arms in places)
        series.insert(0, Series(replace(start_look([]), faint=True), "bars", present(dict(enumerate(points)))))
    return [own for own in series if own.points]


def _untrained(layout: Layout, arms: Sequence[Arm]) -> list[Arm]:
    """Returns the zero-shot arms that have the models and data sets of `arms`."""
    wanted = {arm.values(["model", "dataset"]) for arm in arms}
    return [a for a in layout.untrained if a.values(["model", "dataset"]) in wanted and not a.first.warm_started]
