"""What a figure is asked to show, and the division of its trials into panels and coloured series."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from curricle_dashboards.analysis.arms import (
    Arm,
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
from curricle_dashboards.figures import palette
from curricle_dashboards.figures.chart import Look, Point, point

BEFORE = "#bbbbbb"
"""The colour of the bars of a result before training."""
SPLIT_TITLES = {"in_dist": "in distribution", "ood": "out of distribution", "gap": "gap (in - out)"}


@dataclass(frozen=True)
class FigureRequest:
    """What to draw: a measure at a step, the axis that has the colours, and the axes to keep apart."""

    scorer: Scorer
    color: str | None = None
    by: Sequence[str] = ()
    on: Sequence[str] = ()
    """The splits, levels (`d7`), benchmarks or averages to show. Each kind has its own default."""
    x: str = "step"
    """`step` or `epoch`, for curves."""
    metric: str | None = None
    """A training metric, for curves, in place of the scorer's measure."""
    tokenizer: str | None = None
    """The model whose tokenizer counts the lengths of problems."""


class Layout:
    """A figure's arms. One axis has the colours, and every other its own panels, so nothing is pooled unasked."""

    def __init__(
        self, request: FigureRequest, prefer: Sequence[str] | None, arms: Sequence[Arm], along: str | None = None
    ) -> None:
        """`prefer` lists the axes that best have the colours, or is None if none has. `along` is the axis on x."""
        self.scorer, self.study = request.scorer, request.scorer.study
        self.study.check_axes([request.color] if request.color else [], "--color")
        if request.color == "seed":
            raise RequestError("--color seed: seeds give the intervals. Pick one with --where")
        names = [name for name in row_keys(self.study, request.by) if name != along]
        varying = [name for name in names if len({a.first.labels[name] for a in arms if not a.ignores(name)}) > 1]
        labelled = all(arm.first.labels.get("label") for arm in arms)
        ranked = (*(prefer or ()), *reversed(varying))
        usable = [name for name in ranked if name in varying and (name != "label" or labelled)]
        self.hue = "" if prefer is None else request.color or next(iter(usable), "algorithm")
        implied = determined(arms, ["label"], names) if self.hue == "label" else []
        arms = set_apart(arms, [name for name in request.by if name in varying])
        self.arms = [arm for arm in arms if arm.first.steps or not arm.ignores(self.hue)] or arms
        self.untrained = [arm for arm in arms if not arm.first.steps] if len(self.arms) < len(arms) else []
        """The arms that no colour stands for."""
        self.facets = [
            name
            for name in names
            if name not in (self.hue, *implied)
            and (name != "label" or request.by)
            and len(group(self.arms, [name])) > 1
        ]
        self.scale = 100 if self.scorer.is_rate else 1
        self._shown = [self.hue, along, *self.facets, *implied]

    @cached_property
    def start(self) -> Scorer:
        """The scorer of step 0."""
        return Scorer(self.study, self.scorer.measure, 0)

    @property
    def caveats(self) -> str:
        """The sentences on what is averaged, unfinished or unequal, each after a space."""
        over = pooled(self.arms, [axis for axis in self.study.axes if axis not in self._shown])
        said = f" Averaged over {over}." if over else ""
        if missing := self.scorer.missing(self.arms):
            said += f" Missing: {missing}." if "without" in missing else f" Unfinished: {missing}."
        if unequal := [name for name in unequal_conditions(self.arms) if name not in self.study.axes]:
            said += f" Trials also differ in {', '.join(unequal)}."
        if splits_differ(self.arms):
            said += " Trials were trained on different levels."
        trained = {arm.values(["model", "dataset"]) for arm in self.arms}
        if alone := {a.first.labels["model"] for a in self.untrained if a.values(["model", "dataset"]) not in trained}:
            said += f" Not shown, being zero-shot only: {', '.join(sorted(alone))}."
        return said

    @property
    def note(self) -> str:
        """What the intervals are over, and the caveats."""
        basis = "seeds and problems" if any(arm.trials[1:] for arm in self.arms) else "problems, from one seed only"
        return f"95% intervals over {basis}.{self.caveats}"

    def groups(self) -> list[list[Arm]]:
        """Returns the arms of each panel."""
        return group(self.arms, self.facets)

    def heading(self, arm: Arm, part: str = "", facets: Sequence[str] | None = None) -> str:
        """Returns the title of an arm's panel, with the split or benchmark that it shows."""
        own = title(self.study, arm, self.facets if facets is None else facets)
        return ", ".join(filter(None, (own, SPLIT_TITLES.get(part, part))))

    def series(self, arms: Sequence[Arm]) -> list[tuple[Look, list[Arm]]]:
        """Returns the arms of each colour, with its look."""
        return [(self._look(own[0].first.labels[self.hue]), own) for own in group(arms, [self.hue])]

    def point(self, arms: Sequence[Arm], part: str, scorer: Scorer | None = None) -> Point | None:
        """Returns the arms' mean on a split, a level or a benchmark, as `export` has it."""
        scorer, name = scorer or self.scorer, "gap" if part == "gap" else "mean"  # a gap's interval may be negative
        return point(scorer.cells(name, ((arm, targets(scorer, arm).get(part)) for arm in arms)), name, self.scale)

    def _look(self, value: Any) -> Look:
        among = self.hue, value, self.study.values[self.hue]
        hatched = self.hue == "label" and str(value).endswith(palette.CAPO)
        return Look(show(*among), *palette.style(*among), palette.dashes(*among), hatched)


def targets(scorer: Scorer, arm: Arm) -> dict[str, Target]:
    """Returns all that a figure can show of an arm, by name: splits, levels (`d7`), benchmarks and averages."""
    levels = {f"d{level}": target for level, target in scorer.levels(arm).items()}
    return scorer.splits(arm) | levels | scorer.benchmarks()


def parts(on: Sequence[str], default: Iterable[str], scorers: Iterable[Scorer], arms: Collection[Arm]) -> list[str]:
    """Returns the names in `on`, or else those in `default` that have results. Raises RequestError for any other."""
    found: dict[str, None] = {}
    for scorer in scorers:
        for arm in arms:
            found |= {n: None for n, own in targets(scorer, arm).items() if n not in found and scorer.scores(arm, own)}
    if found and (unknown := [name for name in on if name not in found]):
        raise RequestError(f"--on {unknown[0]}: these trials have results on {', '.join(found)}")
    return [name for name in dict.fromkeys(on or default) if name in found]


def start_look(arms: Iterable[Arm]) -> Look:
    """Returns the look of some arms' results before training."""
    return Look("step 0" if any(arm.first.warm_started for arm in arms) else "zero-shot", BEFORE)


def require(found: object, reason: str) -> None:
    """Raises RequestError, with the reason, unless something was found to draw."""
    if not found:
        raise RequestError(f"nothing to draw: {reason}")
