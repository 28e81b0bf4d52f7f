"""Using a task without training: its problems and its grader."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from curricle.sweep.cells import plugins_for
from curricle.sweep.keys import read_section
from curricle_datasets.catalog import grader_of, sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.dataset import TASKS
from curricle_datasets.files.columns import column_names, named_columns
from curricle_datasets.files.levels import read_level
from curricle_datasets.files.rows import Row, column_key, read_rows
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading
from curricle_datasets.graders.sandbox import TIMEOUT_SECONDS, GraderSandbox
from curricle_datasets.picture import Picture
from curricle_datasets.problem import Grade, Problem
from curricle_datasets.settings import DatasetSettings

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
    load_plugins([*plugins, *plugins_for(task, plugins)])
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


def score(
    task: str,
    file: str | Path,
    *,
    plugins: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    rewards: Mapping[str, float] | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> list[Grade]:
    """Returns the task's grade for each row of a file of `completion`, `answer` and optionally `truncated`.

    A reward also gets the columns that it names, among them `problem` and `response_length`.

    Args:
        plugins: Python files to load first, one of which may define the task.
        options: As `dataset.grader_options` in a sweep file.
        rewards: As `dataset.rewards`.
        timeout: As `dataset.grader_timeout`.
    """
    load_plugins([*plugins, *plugins_for([task, *(rewards or ())], plugins)])
    written = {"grader_options": options or {}, "rewards": rewards or {}, "grader_timeout": timeout}
    grading = Grading.of(grader_of(task), read_section(DatasetSettings, written, "dataset"))
    rows = read_rows(file, ("completion", "answer"))
    grading.require(column_names(rows), str(file))
    kept = named_columns(grading, rows)
    with GraderSandbox() as sandbox:
        pending = []
        for row in rows:
            problem = _problem(row, grading, kept)
            length = _length(row) if "response_length" in grading.needs else None
            pending.append(grading.submit(sandbox, problem, _completion(row), _truncated(row), length))
        grades = []
        for row, grade in zip(rows, pending, strict=True):
            try:
                grades.append(grade.result())
            except InputError as error:
                raise row.error(error) from None
        return grades


def _problem(row: Row, grading: Grading, kept: list[str]) -> Problem:
    """Returns as much of a row's problem as the rewards name."""
    needs = grading.needs
    text = row.text("problem", "question", "quiz", "prompt") if "problem" in needs else ""
    level = 0
    if "difficulty" in needs and "difficulty" not in kept:
        level = read_level(row, "level" if "level" in row else "difficulty")
    columns = {name: row.get(column_key(name)) for name in kept}
    return Problem(text, _answer(row, grading), difficulty=level, columns=columns)


def _answer(row: Row, grading: Grading) -> str:
    truth = row.get("answer")
    if not isinstance(truth, list | dict):
        return row.text("answer") if grading.needs_answer else row.optional("answer") or ""
    try:
        return GRADERS[grading.grader].gold(truth)
    except InputError as error:
        raise row.error(error) from None


def _length(row: Row) -> int:
    text = row.text("response_length")
    if not text.isdecimal():
        raise row.error(f"'response_length' must be a number of tokens, not {text[:60]!r}")
    return int(text)


def _completion(row: Row) -> str:
    return row.optional("completion") or "" if "completion" in row else row.text("completion")


def _truncated(row: Row) -> bool:
    word = (row.optional("truncated") or "false").lower()
    if word not in TRUTH:
        raise row.error(f"'truncated' must be true or false, not {word!r}")
    return TRUTH[word]
