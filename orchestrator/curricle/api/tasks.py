"""Using a task without training: its problems and its grader."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from curricle_datasets.catalog import grader_of, sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.dataset import TASKS
from curricle_datasets.files.rows import Row, read_rows
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Grade, Problem

MAX_PROBLEMS = 1_000_000
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def data(
    task: str,
    level: int,
    n: int,
    *,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    plugins: Sequence[str] = (),
) -> list[Problem]:
    """The first `n` training problems of a generated task at one level."""
    if n > MAX_PROBLEMS:
        raise InputError(f"{n:,} problems is over the limit of {MAX_PROBLEMS:,}")
    load_plugins(plugins)
    return sample_problems(TASKS.canonical(task), level, n, seed, dict(options or {}))


def score(task: str, file: str | Path, *, plugins: Sequence[str] = ()) -> list[Grade]:
    """Grades a file's rows of `completion`, `answer` and, if it has one, `truncated`."""
    load_plugins(plugins)
    grader, rows = grader_of(task), read_rows(file, ("completion", "answer"))
    with GraderSandbox() as judge:
        pending = [judge.submit(grader, _completion(row), row.text_or_json("answer"), _truncated(row)) for row in rows]
        grades = []
        for row, grade in zip(rows, pending, strict=True):
            try:
                grades.append(grade.result())
            except InputError as error:
                raise row.error(error) from None
        return grades


def _completion(row: Row) -> str:
    return row.optional("completion") or "" if "completion" in row else row.text("completion")


def _truncated(row: Row) -> bool:
    word = (row.optional("truncated") or "false").lower()
    if word not in TRUTH:
        raise row.error(f"'truncated' must be true or false, not {word!r}")
    return TRUTH[word]
