"""The kinds of figure, by name, with the options that each takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.errors import RequestError
from curricle_dashboards.figures import bars, curves, lengths, lines
from curricle_dashboards.figures.chart import Chart
from curricle_dashboards.figures.layout import FigureRequest
from curricle_dashboards.study import Step, Study

TRAINING = "train/"
"""Begins a measure that is a training metric, as in MLflow."""


@dataclass(frozen=True)
class Kind:
    """A kind of figure."""

    make: Callable[[FigureRequest], Chart]
    measure: str | None = None
    """The measure that it always shows, if it takes none."""
    options: tuple[str, ...] = ()
    """Which of `on`, `x` and `tokenizer` it takes."""


FIGURES = {
    "accuracy": Kind(lines.by_difficulty, "accuracy"),
    "length": Kind(lines.by_difficulty, "response_length"),
    "format": Kind(lines.by_difficulty, "format_rate"),
    "truncated": Kind(lines.by_difficulty, "truncated_rate"),
    "levels": Kind(lines.by_difficulty),
    "bars": Kind(bars.splits, options=("on",)),
    "benchmarks": Kind(bars.benchmarks, options=("on",)),
    "switch": Kind(lines.switch, options=("on",)),
    "curve": Kind(curves.curve, options=("on", "x")),
    "pass_at_k": Kind(lines.pass_at_k, options=("on",)),
    "difficulty": Kind(partial(curves.training, "difficulty", ("curriculum", "label")), options=("x",)),
    "reward": Kind(partial(curves.training, "reward", ("capo_switch", "curriculum")), options=("x",)),
    "entropy": Kind(partial(curves.training, "entropy", ("capo_switch", "curriculum")), options=("x",)),
    "loss": Kind(partial(curves.training, "loss", ("curriculum", "capo_switch")), options=("x",)),
    "problem_length": Kind(lengths.problem_length, options=("tokenizer",)),
}


def chart(
    study: Study,
    kind: str,
    measure: str = "accuracy",
    step: Step = "final",
    *,
    color: str | None = None,
    by: Sequence[str] = (),
    on: Sequence[str] = (),
    x: str = "step",
    tokenizer: str | None = None,
) -> Chart:
    """Returns a study's figure of one kind. Raises RequestError if there is nothing to draw, or for a wrong option."""
    if kind not in FIGURES:
        raise RequestError(f"there is no figure {kind!r}. There are: {', '.join(FIGURES)}")
    own, metric, measure = FIGURES[kind], None, study.headline_for(measure)
    for option, given in {"on": on, "x": x != "step", "tokenizer": tokenizer}.items():
        if given and option not in own.options:
            takers = ", ".join(name for name, other in FIGURES.items() if option in other.options)
            raise RequestError(f"--{option}: the figure `{kind}` does not take it. These do: {takers}")
    if x not in ("step", "epoch"):
        raise RequestError(f"--x {x}: expected step or epoch")
    if own.measure and measure not in study.measures:
        raise RequestError(f"--measure {measure}: the figure `{kind}` shows {own.measure}. Use the figure `levels`")
    if kind == "pass_at_k" and measure != study.headline_for("accuracy"):
        raise RequestError(f"--measure {measure}: the figure `pass_at_k` shows every k. For one, use `levels`")
    if kind == "curve":
        if step != "final":
            raise RequestError(f"--step {step}: the figure `curve` shows every step")
        if not (measure in study.measures or "@" in measure or measure in study.metric_names()):
            measure, metric = "accuracy", measure.removeprefix(TRAINING)
    scorer = Scorer(study, study.headline_for(own.measure or measure), step)
    return own.make(FigureRequest(scorer, color, by, on, x, metric, tokenizer))
