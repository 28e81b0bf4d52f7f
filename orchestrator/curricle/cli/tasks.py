"""data and score."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import curricle
from curricle.api.tasks import image_path
from curricle.cli.app import app, print_json, print_records
from curricle.sweep.document import parse_yaml
from curricle.terminal.table import columns_of, print_table

Task = Annotated[str, typer.Argument(metavar="TASK", help="A task, such as countdown.")]
Plugins = Annotated[list[str] | None, typer.Option("--plugin", help="A Python file that defines the task.")]


def _pairs(texts: list[str] | None) -> dict[str, Any]:
    return {key: parse_yaml(value) for key, _, value in (text.partition("=") for text in texts or ())}


@app.command()
def data(
    task: Task,
    level: Annotated[int, typer.Option(help="The difficulty.")],
    n: Annotated[int, typer.Option("-n", help="How many problems.")] = 10,
    seed: Annotated[int, typer.Option(help="As dataset.seed in a sweep.")] = 0,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="One of dataset.options.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each problem's image there.")] = None,
    plugins: Plugins = None,
) -> None:
    """Print generated problems. A pipe gets JSON Lines."""
    options = _pairs(option)
    for problem in curricle.data(task, level, n, seed=seed, options=options, plugins=plugins or (), images=images):
        row = {key: getattr(problem, key) for key in ("problem", "trace", "answer", "difficulty")}
        if images and problem.image:
            row["image"] = str(image_path(problem.image, images))
        if sys.stdout.isatty():
            print_records([row])
        else:
            print_json(row)


@app.command()
def score(
    task: Task,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The completions, such as a .jsonl or .csv file.")],
    plugins: Plugins = None,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="One of the reward's options.")] = None,
    reward: Annotated[list[str] | None, typer.Option(metavar="NAME=WEIGHT", help="A further reward to add.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each answer.")] = 10.0,
) -> None:
    """Grade a file of completions. Its rows have `completion`, `answer` and optionally `truncated`.

    A reward also gets the columns that it names. A pipe gets JSON Lines.
    """
    scored = curricle.score(
        task, file, plugins=plugins or (), options=_pairs(option), rewards=_pairs(reward), timeout=timeout
    )
    grades = [vars(grade) for grade in scored]
    if not any(grade["metrics"] for grade in grades):
        grades = [{name: value for name, value in grade.items() if name != "metrics"} for grade in grades]
    if grades and sys.stdout.isatty():
        rows = ((number, *grade.values()) for number, grade in enumerate(grades, 1))
        print_table(columns_of(("row", *grades[0]), rows, keys=["row"]))
    else:
        for grade in grades:
            print_json(grade)
