"""The measures: what is averaged over completions, for each training step and each level of an evaluation.

`MEASURES` lists the built-in ones for tables, figures and MLflow alike. A grader adds its own in `Grade.metrics`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from curricle_trainers.storage.files import Record


@dataclass(frozen=True)
class Measure:
    """The mean of one column of the completions."""

    column: str
    title: str
    """The label of a figure's axis."""
    unit: Literal["rate", "tokens", "number"]
    best: Literal["max", "min"] | None = None
    """The end that a table sets in bold, if one is better."""


MEASURES = {
    "accuracy": Measure("correct", "accuracy (%)", "rate", "max"),
    "response_length": Measure("response_length", "response length (tokens)", "tokens"),
    "format_rate": Measure("format_ok", "well formatted (%)", "rate", "max"),
    "truncated_rate": Measure("truncated", "truncated (%)", "rate", "min"),
}

HELD_OUT_LOSS = "held_out_loss"
"""The one measure of data that has no grader. It is stored as a grader's metrics are, and the others are left out."""
LOSS_MEASURE = Measure(HELD_OUT_LOSS, "held-out loss (nats a token)", "number", "min")


def measures(rows: Sequence[Record]) -> dict[str, float]:
    """Returns the mean of each measure and grader metric over some completions, and the count of timeouts.

    A metric's mean is over the completions that have it.
    """
    means = {name: fmean(row[measure.column] for row in rows) for name, measure in MEASURES.items()}
    means["grader_timeouts"] = sum(row["timed_out"] for row in rows)
    return means | {name: fmean(values) for name, values in _values(row.get("metrics", {}) for row in rows).items()}


def summarize_levels(rows: Iterable[Record]) -> list[Record]:
    """Returns the `levels` of an evaluation's summary: one record of means for each difficulty, in order."""
    levels: dict[int, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        levels[row["difficulty"]][row["index"]].append(row)
    return [{"difficulty": level} | _summary(list(levels[level].values())) for level in sorted(levels)]


def metric_names(levels: Iterable[Record]) -> list[str]:
    """Returns the sorted names of the grader metrics that any of a summary's levels has."""
    return sorted({name for level in levels for name in level.get("metric_counts", ())})


def problem_count(level: Record, measure: str) -> int:
    """Returns the number of problems over which a level of a summary averages a measure or a metric."""
    count: int = level.get("metric_counts", {}).get(measure, level["n"])
    return count


def _summary(problems: list[list[Record]]) -> Record:
    rows = [row for samples in problems for row in samples]
    summary: Record = {"n": len(problems), "grader_timeouts": 0}
    if rows[0].get("correct") is not None:
        summary = {
            "n": len(problems),
            **measures(rows),
            "reward": fmean(row["reward"] for row in rows),
            "pass_at_k": fmean(any(row["correct"] for row in samples) for samples in problems),
        }
    # Each problem counts once, as in the intervals, however many of its samples have the metric.
    by_problem = (_values(row.get("metrics", {}) for row in samples) for samples in problems)
    metrics = _values({name: fmean(values) for name, values in own.items()} for own in by_problem)
    if metrics:
        summary |= {name: fmean(means) for name, means in metrics.items()}
        summary["metric_counts"] = {name: len(means) for name, means in metrics.items()}
    return summary


def _values(records: Iterable[dict[str, float]]) -> dict[str, list[float]]:
    found = defaultdict(list)
    for record in records:
        for name, value in record.items():
            found[name].append(value)
    return dict(sorted(found.items()))
