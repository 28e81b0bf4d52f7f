"""MLflow cannot delete points, so an evaluation whose settings change goes on under new names: `eval-2`, `eval-3`.

All of a folder's current trials move together, so that one name never holds both old and new results.
"""

from collections.abc import Iterable, Mapping

from curricle.planning.trial import EvalSet, Trial
from curricle.tracking.names import legal


def tag_of(eval_set: EvalSet) -> str:
    """Returns the name of the tag in which a run keeps the key and the version that it last published."""
    return legal(f"curricle.eval.{eval_set.name if eval_set.kind == 'benchmark' else eval_set.kind}")


def prefix(eval_set: EvalSet, version: int) -> str:
    """Returns the first part of a set's metric names: `eval` or `validation`, with any version after the first."""
    return ("validation" if eval_set.kind == "validation" else "eval") + (f"-{version}" if version > 1 else "")


def common_versions(runs: Iterable[tuple[Trial, Mapping[str, str]]]) -> dict[str, int]:
    """Returns, by tag, the earliest version that all these trials can use, given the tags of their runs."""
    metric_versions: dict[str, int] = {}
    for trial, tags in runs:
        for eval_set in trial.eval_sets:
            tag = tag_of(eval_set)
            key, _, last = tags.get(tag, eval_set.key).partition(" ")
            metric_versions[tag] = max(metric_versions.get(tag, 1), int(last or 1) + (key != eval_set.key))
    return metric_versions
