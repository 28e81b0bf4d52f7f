"""The figure of the problems' own lengths."""

from statistics import fmean
from typing import Any

from curricle_dashboards.analysis.arms import bucket
from curricle_dashboards.figures.chart import Chart, Look, Panel, Series, present
from curricle_dashboards.figures.layout import FigureRequest, require
from curricle_dashboards.figures.palette import COLOURS, MARKERS

PARTS = ("problem", "trace")


def problem_length(request: FigureRequest) -> Chart:
    """Returns the lengths of the evaluation problems and their traces, by difficulty."""
    rows = request.scorer.study.lengths(request.tokenizer).to_pylist()
    require(rows, "these data sets have no evaluation problems")

    def line(rows: list[dict[str, Any]], place: int, part: str) -> Series:
        levels = bucket((row for row in rows if row[part]), lambda row: float(row["difficulty"]))
        lengths = {level: [row[part] for row in own] for level, own in levels.items()}
        points = present({level: (fmean(own), min(own), max(own)) for level, own in lengths.items()})
        return Series(Look(part, COLOURS[place], MARKERS[place]), "line", points)

    panels = [
        Panel(name, [line(own, place, part) for place, part in enumerate(PARTS, 1)])
        for name, own in bucket(rows, lambda row: row["dataset"]).items()
    ]
    tokenizer, note = rows[0]["tokenizer"], "Means and ranges over the evaluation problems. "
    if tokenizer:
        note += f"Tokens of {tokenizer}. A problem includes the task's instructions, and a trace its answer."
    else:
        note += "No tokenizer of this sweep is on this machine: --tokenizer names one, to count tokens."
    return Chart(panels, "difficulty", "tokens" if tokenizer else "words", note, share_y=False)
