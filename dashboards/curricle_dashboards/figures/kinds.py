"""The kinds of figure. One axis has the colours, and every other its own panels, so nothing is pooled unasked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from curricle_dashboards.analysis.arms import (
    Arm,
    arms_of,
    bucket,
    determined,
    group,
    pooled,
    row_keys,
    set_apart,
    show,
    splits_differ,
    title,
    unequal_conditions,
)
from curricle_dashboards.analysis.scores import Scorer, Target
from curricle_dashboards.errors import RequestError
from curricle_dashboards.figures import marks
from curricle_dashboards.figures.canvas import Drawing, Panel
from curricle_dashboards.figures.palette import GREY, style
from curricle_dashboards.tables.summaries import by_level, by_step

SPLIT_TITLES = {"in_dist": "in distribution", "ood": "out of distribution"}


@dataclass(frozen=True)
class FigureRequest:
    """What to draw: a measure at a step, the axis that has the colours, and the axes to keep apart."""

    scorer: Scorer
    color: str | None = None
    by: Sequence[str] = ()


class _Panels:
    """The division of a figure's arms into panels and coloured series, and the note on what is averaged."""

    def __init__(
        self, request: FigureRequest, prefer: Sequence[str], arms: Sequence[Arm], along: str | None = None
    ) -> None:
        """`along` is an axis that the figure has on x."""
        self.scorer, self.study = request.scorer, request.scorer.study
        self.study.check_axes([request.color] if request.color else [], "--color")
        if request.color == "seed":
            raise RequestError("--color seed: seeds give the intervals. Pick one with --where")
        names = [name for name in row_keys(self.study, request.by) if name != along]
        varying = [name for name in names if len({a.first.labels[name] for a in arms if not a.ignores(name)}) > 1]
        labelled = all(arm.first.labels.get("label") for arm in arms)
        usable = [name for name in (*prefer, *reversed(varying)) if name in varying and (name != "label" or labelled)]
        self.hue = request.color or next(iter(usable), "algorithm")
        implied = determined(arms, ["label"], names) if self.hue == "label" else []
        arms = set_apart(arms, [name for name in request.by if name in varying])
        self.arms = [arm for arm in arms if arm.first.steps or not arm.ignores(self.hue)] or arms
        self.facets = [
            name
            for name in names
            if name not in (self.hue, *implied)
            and (name != "label" or request.by)
            and len(group(self.arms, [name])) > 1
        ]
        self.scale = 100 if self.scorer.is_rate else 1
        shown = [self.hue, along, *self.facets, *implied]
        over = pooled(self.arms, [axis for axis in self.study.axes if axis not in shown])
        missing = self.scorer.missing(self.arms)
        self.caveats = f" Averaged over {over}." if over else ""
        if missing:
            self.caveats += f" Missing: {missing}." if "without" in missing else f" Unfinished: {missing}."
        if unequal := [name for name in unequal_conditions(self.arms) if name not in self.study.axes]:
            self.caveats += f" Trials also differ in {', '.join(unequal)}."
        if splits_differ(self.arms):
            self.caveats += " Trials were trained on different levels."
        basis = "seeds and problems" if any(arm.trials[1:] for arm in self.arms) else "problems, from one seed only"
        self.note = f"95% intervals over {basis}.{self.caveats}"

    def panels(self, draw: Callable[[list[Arm], Axes], None]) -> list[Panel]:
        groups = group(self.arms, self.facets)
        return [Panel(title(self.study, arms[0], self.facets), partial(draw, arms)) for arms in groups]

    def heading(self, arm: Arm, facets: Sequence[str], split: str) -> str:
        return ", ".join(filter(None, (title(self.study, arm, facets), SPLIT_TITLES.get(split, split))))

    def series(self, arms: Sequence[Arm]) -> list[tuple[marks.Look, list[Arm]]]:
        def look(value: Any) -> marks.Look:
            values = self.study.values[self.hue]
            return marks.Look(show(self.hue, value, values), *style(self.hue, value, values))

        return [(look(members[0].first.labels[self.hue]), members) for members in group(arms, [self.hue])]

    def point(self, arms: Sequence[Arm], target: Callable[[Arm], Target | None]) -> marks.Point | None:
        return marks.point(self.scorer.cells("y", ((arm, target(arm)) for arm in arms)), "y", self.scale)

    def split(self, name: str) -> Callable[[Arm], Target | None]:
        benchmarks = self.scorer.benchmarks()
        return lambda arm: benchmarks.get(name) or self.scorer.splits(arm).get(name)


def by_difficulty(request: FigureRequest) -> Drawing:
    """Returns the measure by difficulty, with step 0 dashed and the training range shaded."""
    scorer, start = request.scorer, Scorer(request.scorer.study, request.scorer.measure, 0)
    arms = [arm for arm in arms_of(scorer.study) if arm.first.level_set]
    _require(any(map(scorer.levels, arms)), "no trial has results by difficulty at this step")
    layout = _Panels(request, ("curriculum", "label", "algorithm"), arms)

    def points(source: Scorer, members: Sequence[Arm]) -> dict[float, marks.Point | None]:
        return {row["difficulty"]: marks.point(row, source.measure, layout.scale) for row in by_level(source, members)}

    def draw(arms: list[Arm], axes: Axes) -> None:
        marks.training_range(axes, set.intersection(*(set(arm.first.train_levels) for arm in arms)))
        starts = [points(start, members) for _, members in layout.series(arms) if members[0].first.steps]
        for index, before in enumerate(starts):
            if before not in starts[:index]:
                marks.reference(axes, before, marks.Look("step 0", GREY, ""))
        for look, members in layout.series(arms):
            marks.line(axes, points(scorer, members), look)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if scorer.is_rate:
            axes.set_ylim(-3, 103)

    return Drawing(layout.panels(draw), "difficulty", scorer.info.title, layout.note)


def bars(request: FigureRequest) -> Drawing:
    """Returns bars for in and out of distribution, by colour and by model or another axis."""
    scorer = request.scorer
    arms = [arm for arm in arms_of(scorer.study) if arm.first.level_set]
    splits = [name for name in SPLIT_TITLES if any(name in scorer.splits(arm) for arm in arms)]
    _require(bool(splits), "no trial has results by difficulty at this step")
    layout = _Panels(request, ("curriculum", "label", "algorithm"), arms)
    along = next((name for name in ("model", "algorithm", *layout.facets) if name in layout.facets), None)

    def draw(split: str, arms: list[Arm], axes: Axes) -> None:
        def place(arm: Arm) -> str:
            return show(along, arm.first.labels[along], scorer.study.values[along]) if along else ""

        series = [
            (look, {name: layout.point(own, layout.split(split)) for name, own in bucket(members, place).items()})
            for look, members in layout.series(arms)
        ]
        marks.bars(axes, list(bucket(arms, place)), series)

    rest = [name for name in layout.facets if name != along]
    panels = [
        Panel(layout.heading(arms[0], rest, split), partial(draw, split, arms))
        for arms in group(layout.arms, rest)
        for split in splits
    ]
    count = len(layout.series(layout.arms)) * len(group(layout.arms, [along] if along else []))
    return Drawing(panels, "", scorer.info.title, layout.note, count)


def benchmarks(request: FigureRequest) -> Drawing:
    """Returns bars for each benchmark and average."""
    scorer, arms, targets = request.scorer, arms_of(request.scorer.study), request.scorer.benchmarks()
    found = any(scorer.scores(arm, target) for arm in arms for target in targets.values())
    _require(found, "no trial has results on a benchmark at this step")
    layout = _Panels(request, ("label", "capo_switch", "curriculum", "algorithm"), arms)

    def draw(arms: list[Arm], axes: Axes) -> None:
        series = [
            (look, {name: layout.point(members, layout.split(name)) for name in targets})
            for look, members in layout.series(arms)
        ]
        marks.bars(axes, list(targets), series)

    count = len(layout.series(layout.arms)) * len(targets)
    return Drawing(layout.panels(draw), "", scorer.info.title, layout.note, count)


def curve(metric: str, prefer: Sequence[str], request: FigureRequest) -> Drawing:
    """Returns a training metric by step, with each switch point marked."""
    study = request.scorer.study

    def recorded(arm: Arm) -> bool:
        tables = (study.training(trial.id) for trial in arm.trials)
        return metric in next((table.column_names for table in tables if len(table)), ())

    arms = list(filter(recorded, arms_of(study)))
    _require(bool(arms), f"no trial has recorded its {metric}")
    layout = _Panels(request, prefer, arms)

    def draw(arms: list[Arm], axes: Axes) -> None:
        for look, members in layout.series(arms):
            values = {step: row[metric] for step, row in by_step(study, members).items() if metric in row}
            points = {float(step): (fmean(own), min(own), max(own)) for step, own in values.items()}
            marks.line(axes, points, marks.Look(look.name, look.colour, look.marker if len(points) < 20 else ""))
            for step in {arm.first.switch_step for arm in members} - {0}:
                marks.switch_point(axes, step, look.colour)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    note = "Means, and the range over trials."
    note += " Dotted lines end CAPO's first phase." if any(arm.first.switch_step for arm in arms) else ""
    return Drawing(layout.panels(draw), "step", f"training {metric}", note + layout.caveats, share_y=False)


def switch(request: FigureRequest) -> Drawing:
    """Returns the result by CAPO's switch point."""
    scorer, study = request.scorer, request.scorer.study
    others = [axis for axis in study.axes if axis not in ("capo_switch", "capo.switch_step")]
    arms = [arm for members in group(arms_of(study), others) if members[1:] for arm in members]
    offered = [*SPLIT_TITLES, *scorer.benchmarks()]
    names = [
        n for n in offered if any(scorer.scores(a, (scorer.splits(a) | scorer.benchmarks()).get(n, {})) for a in arms)
    ]
    _require(bool(names), "it needs results at two or more values of capo.switch")
    layout = _Panels(FigureRequest(scorer, request.color, request.by or others), ("algorithm",), arms, "capo_switch")

    def draw(name: str, arms: list[Arm], axes: Axes) -> None:
        for look, members in layout.series(arms):
            switches = bucket(members, lambda arm: float(arm.first.labels["capo_switch"]))
            marks.errorbars(axes, {x: layout.point(switches[x], layout.split(name)) for x in sorted(switches)}, look)

    facets = [name for name in layout.facets if name in others]
    panels = [
        Panel(layout.heading(own[0], facets, name), partial(draw, name, own))
        for own in group(layout.arms, facets)
        for name in names
    ]
    x = "switch point (fraction of steps)"
    return Drawing(panels, x, scorer.info.title, layout.note, share_y=False)


def problem_length(request: FigureRequest) -> Drawing:
    """Returns the words in the evaluation problems and their traces, by difficulty."""
    datasets = bucket(request.scorer.study.lengths().to_pylist(), lambda row: row["dataset"])
    _require(bool(datasets), "these data sets have no evaluation problems")

    def draw(rows: list[dict[str, Any]], axes: Axes) -> None:
        for part in ("problem", "trace"):
            levels = bucket((row for row in rows if row[part]), lambda row: float(row["difficulty"]))
            words = {level: [row[part] for row in levels[level]] for level in sorted(levels)}
            look = marks.Look(part, *style("part", part, ("", "problem", "trace")))
            marks.line(axes, {level: (fmean(own), min(own), max(own)) for level, own in words.items()}, look)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    panels = [Panel(name, partial(draw, rows)) for name, rows in datasets.items()]
    return Drawing(panels, "difficulty", "words", "Means and ranges over the evaluation problems.", share_y=False)


def _require(found: bool, reason: str) -> None:
    if not found:
        raise RequestError(f"nothing to draw: {reason}")


FIGURES: dict[str, tuple[Callable[[FigureRequest], Drawing], str | None]] = {
    "accuracy": (by_difficulty, "accuracy"),
    "length": (by_difficulty, "response_length"),
    "format": (by_difficulty, "format_rate"),
    "truncated": (by_difficulty, "truncated_rate"),
    "levels": (by_difficulty, None),
    "bars": (bars, None),
    "benchmarks": (benchmarks, None),
    "switch": (switch, None),
    "difficulty": (partial(curve, "difficulty", ("curriculum", "label")), None),
    "reward": (partial(curve, "reward", ("capo_switch", "curriculum")), None),
    "entropy": (partial(curve, "entropy", ("capo_switch", "curriculum")), None),
    "loss": (partial(curve, "loss", ("curriculum", "capo_switch")), None),
    "problem_length": (problem_length, None),
}
"""Each kind's function, and its measure if it has one of its own."""
