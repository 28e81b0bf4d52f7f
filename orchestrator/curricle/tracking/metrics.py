"""A trial's results under MLflow's metric names."""

from collections.abc import Iterator

from curricle.planning.trial import EvalSet, Trial
from curricle.results.measures import MEASURES, overall, split_means
from curricle_trainers.storage.files import Record


def evaluation_metrics(trial: Trial, eval_set: EvalSet, summary: Record) -> Iterator[tuple[str, float]]:
    """Names are without their first part, `eval` or `validation`."""
    levels, own = summary["levels"], f"{eval_set.name}/" if eval_set.kind == "benchmark" else ""
    for measure in [*MEASURES, "pass_at_k"] if summary["samples"] > 1 else MEASURES:
        if eval_set.kind == "levels":
            yield from ((f"{measure}/{name}", v) for name, v in split_means(trial, eval_set, summary, measure).items())
        else:
            yield own + measure, overall(summary, measure)
        if eval_set.kind != "benchmark":
            yield from ((f"{measure}/d{row['difficulty']:02}", row[measure]) for row in levels)
    yield f"{own}grader_timeouts", sum(level["grader_timeouts"] for level in levels)
