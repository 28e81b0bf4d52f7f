"""A trial's results under MLflow's metric names."""

from collections.abc import Iterator

from curricle.planning.trial import EvalSet, Trial
from curricle.results.measures import overall, split_means
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.measures import MEASURES, metric_names


def evaluation_metrics(trial: Trial, eval_set: EvalSet, summary: Record) -> Iterator[tuple[str, float]]:
    """Yields the names and values of an evaluation's metrics. Names lack their first part, `eval` or `validation`."""
    levels, own = summary["levels"], f"{eval_set.name}/" if eval_set.kind == "benchmark" else ""
    built_in = [*MEASURES, "pass_at_k"] if summary["samples"] > 1 else MEASURES
    for measure in [*(built_in if eval_set.graded else ()), *metric_names(levels)]:
        if eval_set.kind == "levels":
            yield from ((f"{measure}/{name}", v) for name, v in split_means(trial, eval_set, summary, measure).items())
        else:
            yield own + measure, overall(summary, measure)
        if eval_set.kind != "benchmark":
            yield from ((f"{measure}/d{row['difficulty']:02}", row[measure]) for row in levels if measure in row)
    yield f"{own}grader_timeouts", sum(level["grader_timeouts"] for level in levels)
