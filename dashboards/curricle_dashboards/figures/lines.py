"""Figures of one step's results as lines: by difficulty, by CAPO's switch point, and by the k of pass@k."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from curricle_dashboards.analysis.arms import Arm, arms_of, bucket, group
from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.figures.chart import Chart, Look, Panel, Points, Series, point, present
from curricle_dashboards.figures.layout import FigureRequest, Layout, parts, require
from curricle_dashboards.figures.palette import GREY
from curricle_dashboards.tables.summaries import by_level

RATE_RANGE = (-3, 103)
STEP_0 = Look("step 0", GREY)


def by_difficulty(request: FigureRequest) -> Chart:
    """Returns the measure by difficulty, with step 0 dashed and the training range shaded."""
    scorer = request.scorer
    arms = [arm for arm in arms_of(scorer.study) if arm.first.level_set]
    require(any(map(scorer.levels, arms)), "no trial has results by difficulty at this step")
    layout = Layout(request, ("curriculum", "label", "algorithm"), arms)

    def points(source: Scorer, members: Sequence[Arm]) -> Points:
        rows = by_level(source, members)
        return present({row["difficulty"]: point(row, source.measure, layout.scale) for row in rows})

    def panel(arms: list[Arm]) -> Panel:
        series = _starts(layout, arms, lambda members: points(layout.start, members))
        series += [Series(look, "line", points(scorer, members)) for look, members in layout.series(arms)]
        trained = sorted(set.intersection(*(set(arm.first.train_levels) for arm in arms)))
        return Panel(layout.heading(arms[0]), series, trained, y_range=RATE_RANGE if scorer.is_rate else None)

    return Chart(list(map(panel, layout.groups())), "difficulty", scorer.info.title, layout.note)


def switch(request: FigureRequest) -> Chart:
    """Returns the result by CAPO's switch point."""
    scorer, study = request.scorer, request.scorer.study
    others = [axis for axis in study.axes if axis not in ("capo_switch", "capo.switch_step")]
    arms = [arm for members in group(arms_of(study), others) if members[1:] for arm in members]
    names = parts(request.on, ["in_dist", "ood", *scorer.benchmarks()], [scorer], arms)
    require(names, "it needs results at two or more values of capo.switch")
    layout = Layout(replace(request, by=request.by or others), ("algorithm",), arms, "capo_switch")

    def points(members: list[Arm], name: str) -> Points:
        switches = bucket(members, lambda arm: float(arm.first.labels["capo_switch"]))
        return present({x: layout.point(own, name) for x, own in switches.items()})

    facets = [name for name in layout.facets if name in others]
    panels = [
        Panel(
            layout.heading(own[0], name, facets),
            [Series(look, "errorbars", points(members, name)) for look, members in layout.series(own)],
            x_scale="linear",
        )
        for own in group(layout.arms, facets)
        for name in names
    ]
    x = "switch point (fraction of steps)"
    return Chart(panels, x, scorer.info.title, layout.note, share_y=False, across=len(names))


def pass_at_k(request: FigureRequest) -> Chart:
    """Returns pass@k at each power of two up to the samples drawn, with step 0 dashed."""
    study, step = request.scorer.study, request.scorer.step
    drawn = set(study.sample_counts())
    require(max(drawn, default=0) > 1, "pass@k needs several samples of each problem. Set eval.samples, and run again")
    ks = sorted(drawn | {2**power for power in range(max(drawn).bit_length())})
    after, before = ({k: Scorer(study, f"pass@{k}", at) for k in ks} for at in (step, 0))
    arms = arms_of(study)
    # A set with one sample would be a panel of single points.
    names = parts(request.on, ["in_dist", "ood", *after[2].benchmarks()], [after[2]], arms)
    require(names, "no trial has several samples of each problem at this step")
    layout = Layout(replace(request, scorer=after[1]), ("label", "capo_switch", "curriculum", "algorithm"), arms)

    def panel(arms: list[Arm], name: str) -> Panel:
        def points(scorers: dict[int, Scorer], members: Sequence[Arm]) -> Points:
            # A mean of several arms ends where the first of them runs out of samples, so it is always of the same ones.
            counted = [arm for arm in members if layout.point([arm], name, scorers[1])]
            whole = [k for k in ks if not counted[1:] or all(layout.point([a], name, scorers[k]) for a in counted)]
            return present({k: layout.point(counted, name, scorers[k]) for k in whole})

        series = _starts(layout, arms, lambda members: points(before, members))
        series += [Series(look, "line", points(after, members)) for look, members in layout.series(arms)]
        return Panel(layout.heading(arms[0], name), series, x_scale="log2", y_range=RATE_RANGE)

    panels = [panel(own, name) for own in layout.groups() for name in names]
    return Chart(panels, "k", "pass@k (%)", layout.note, across=len(names))


def _starts(layout: Layout, arms: Sequence[Arm], points: Callable[[list[Arm]], Points]) -> list[Series]:
    """Returns a reference line for each distinct result at step 0."""
    starts = [points(members) for _, members in layout.series(arms) if members[0].first.steps]
    return [Series(STEP_0, "reference", own) for index, own in enumerate(starts) if own not in starts[:index]]
