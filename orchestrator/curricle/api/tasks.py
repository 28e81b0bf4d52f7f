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
from curricle_datasets.picture import Picture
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
    images: str | Path | None = None,
) -> list[Problem]:
    """Returns the first `n` training problems of a generated task at one level of difficulty.

    Args:
        seed: As `dataset.seed` in a sweep file.
        options: As `dataset.options`.
        plugins: Python files to load first, one of which may define the task.
        images: A folder in which to save each problem's image, as `<problem.image.key>.png`.
    """
    if n > MAX_PROBLEMS:
        raise InputError(f"{n:,} problems is over the limit of {MAX_PROBLEMS:,}")
    load_plugins(plugins)
    problems = sample_problems(TASKS.canonical(task), level, n, seed, dict(options or {}))
    if images:
        for problem in problems:
            if not problem.image:
                raise InputError(f"--images: the task {task} has none")
            _save(problem.image, Path(images))
    return problems


def image_path(picture: Picture, folder: Path) -> Path:
    """Returns the file in which `data` saves a picture."""
    return folder / f"{picture.key}.png"


def _save(picture: Picture, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        picture.open().save(image_path(picture, folder))
    except OSError as error:
        raise InputError(f"--images {folder}: {error.strerror or error}") from None


def score(task: str, file: str | Path, *, plugins: Sequence[str] = ()) -> list[Grade]:
    """Returns the task's grade for each row of a file of `completion`, `answer` and optionally `truncated`.

    `plugins` are Python files to load first, one of which may define the task.
    """
    load_plugins(plugins)
    grader, rows = grader_of(task), read_rows(file, ("completion", "answer"))
    with GraderSandbox() as sandbox:
        pending = [
            sandbox.submit(grader, _completion(row), row.text_or_json("answer"), _truncated(row)) for row in rows
        ]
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
