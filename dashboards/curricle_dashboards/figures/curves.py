"""Figures of a measure or a training metric over time, with CAPO's switch marked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from curricle_dashboards.analysis.arms import Arm, arms_of, bucket
from curricle_dashboards.analysis.scores import ProblemScores, Scorer, Target
from curricle_dashboards.errors import RequestError
from curricle_dashboards.figures.chart import Chart, Look, Panel, Points, Rule, Series, present
from curricle_dashboards.figures.layout import FigureRequest, Layout, parts, require
from curricle_dashboards.figures.palette import GREY, shade
from curricle_dashboards.tables.summaries import by_step

PREFERRED = ("label", "curriculum", "capo_switch", "algorithm")


class _AtOwnSteps(Scorer):
    """Reads each arm at a step of its own, since one epoch is not the same step for all."""

    def __init__(self, scorers: Mapping[Arm, Scorer]) -> None:
        vars(self).update(vars(next(iter(scorers.values()))))
        self._scorers = scorers

    def levels(self, arm: Arm) -> dict[int, Target]:
        return self._scorers[arm].levels(arm)

    def scores(self, arm: Arm, target: Target) -> ProblemScores | None:
        return self._scorers[arm].scores(arm, target)


def curve(request: FigureRequest) -> Chart:
    """Returns the request's training metric, or else its measure at each evaluation, by step or epoch."""
    return training(request.metric, PREFERRED, request) if request.metric else evaluations(request)


def training(metric: str, prefer: Sequence[str], request: FigureRequest) -> Chart:
    """Returns a training metric's mean over trials, with their range."""
    study = request.scorer.study
    if request.on or request.color == "difficulty":
        raise RequestError(f"{metric} is a training metric, with no splits. One level's is such as train/reward/d03")

    def names(arm: Arm) -> list[str]:
        tables = (study.training(trial.id) for trial in arm.trials)
        return list(dict.fromkeys(name for table in tables for name in table.column_names if name != "step"))

    recorded = {arm: names(arm) for arm in arms_of(study)}
    arms = [arm for arm, own in recorded.items() if metric in own]
    known = ", ".join(dict.fromkeys(name for own in recorded.values() for name in own if "/" not in name))
    require(arms, f"no trial has recorded its {metric}" + (f". Their training metrics are {known}" if known else ""))
    layout = Layout(request, prefer, arms)

    def points(members: Sequence[Arm]) -> Points:
        values: dict[float, list[float]] = {}
        for alike in bucket(members, lambda arm: _at(arm, 1, request.x)).values():
            for step, row in by_step(study, alike).items():
                values.setdefault(_at(alike[0], step, request.x), []).extend(row.get(metric, ()))
        shared = _shared(members, [range(1, arm.first.steps + 1) for arm in members], request.x)
        return present({x: (fmean(own), min(own), max(own)) for x, own in values.items() if own and x in shared})

    panels = [
        _panel(layout.heading(own[0]), [(look, points(a), a) for look, a in layout.series(own)], request.x)
        for own in layout.groups()
    ]
    note = f"Means, and the range over trials.{_switches(arms)}{layout.caveats}"
    return Chart(panels, request.x, f"training {metric}", note, share_y=False)


def evaluations(request: FigureRequest) -> Chart:
    """Returns the measure at each evaluation. With the colours on `difficulty`, each setting has its own panel."""
    study, measure, by_level = request.scorer.study, request.scorer.measure, request.color == "difficulty"
    arms = [arm for arm in arms_of(study) if arm.first.steps]
    require(arms, "a curve needs trials that train, and these are zero-shot")
    scorers = {step: Scorer(study, measure, step) for step in sorted({s for a in arms for s in a.first.eval_steps})}
    if by_level:
        levels = sorted({level for scorer in scorers.values() for arm in arms for level in scorer.levels(arm)})
        default = [f"d{level}" for level in levels]
    else:
        default = ["in_dist", "ood", *(study.averages or request.scorer.benchmarks())]
        default += [name for name in request.scorer.benchmarks() if not any(name in g for g in study.averages.values())]
    names = parts(request.on, default, scorers.values(), arms)
    require(names, "no trial has been evaluated" + (" by difficulty" if by_level else ""))
    layout = Layout(replace(request, color=None) if by_level else request, None if by_level else PREFERRED, arms)

    def points(members: Sequence[Arm], name: str) -> Points:
        found: dict[float, dict[Arm, Scorer]] = {}
        for arm in members:
            for step in arm.first.eval_steps:
                found.setdefault(_at(arm, step, request.x), {})[arm] = scorers[step]
        shared = _shared(members, [arm.first.eval_steps for arm in members], request.x)
        return present({x: layout.point(list(own), name, _AtOwnSteps(own)) for x, own in found.items() if x in shared})

    def level_look(name: str) -> Look:
        place = default.index(name) if name in default else len(default) + names.index(name)
        return Look(f"difficulty {name[1:]}" if name in default else name, *shade(place, max(len(default), place + 1)))

    if by_level:
        panels = [
            _panel(layout.heading(own[0]), [(level_look(name), points(own, name), own) for name in names], request.x)
            for own in layout.groups()
        ]
        note = f"Means over seeds.{_switches(arms)}{layout.caveats}"
        return Chart(list(map(_bare, panels)), request.x, request.scorer.info.title, note)
    panels = [
        _panel(layout.heading(own[0], name), [(look, points(a, name), a) for look, a in layout.series(own)], request.x)
        for own in layout.groups()
        for name in names
    ]
    return Chart(panels, request.x, request.scorer.info.title, layout.note + _switches(arms), across=len(names))


def _bare(panel: Panel) -> Panel:
    """Returns a panel of one setting's many lines without their intervals, which would hide each other."""
    return replace(panel, series=[replace(series, mark="bare") for series in panel.series])


def _panel(title: str, lines: Sequence[tuple[Look, Points, Sequence[Arm]]], x: str) -> Panel:
    # Steps are counted from 1, so the switch falls between its step and the next.
    rules = [
        Rule(_at(arm, arm.first.switch_step + 0.5, x), look.colour)
        for look, _, arms in lines
        for arm in arms
        if arm.first.switch_step
    ]
    rules = [own[0] if len(set(own)) == 1 else Rule(at, GREY) for at, own in bucket(rules, lambda r: r.x).items()]
    series = [Series(look, "line", points) for look, points, _ in lines]
    return Panel(title, series, rules=rules, x_scale="whole" if x == "step" else "linear")


def _at(arm: Arm, step: float, x: str) -> float:
    """Returns the place of a step on the x axis."""
    return step / arm.first.steps_per_epoch if x == "epoch" else step


def _shared(arms: Sequence[Arm], steps: Sequence[Sequence[int]], x: str) -> set[float]:
    """Returns the places on x that every arm still running there has, so that a mean does not zigzag between arms."""
    places = [{_at(arm, step, x) for step in own} for arm, own in zip(arms, steps, strict=True)]
    ends = list(map(max, places))
    return {
        at for at in set.union(*places) if all(at in own or at > end for own, end in zip(places, ends, strict=True))
    }


def _switches(arms: Sequence[Arm]) -> str:
    return " Dotted lines end CAPO's first phase." if any(arm.first.switch_step for arm in arms) else ""
