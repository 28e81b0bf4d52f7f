"""export, compare, figure and report."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.cli.app import app
from curricle.cli.options import Address, Where
from curricle.terminal.messages import echo
from curricle.terminal.streams import tell, width_of
from curricle.terminal.table import print_table
from curricle_datasets.core.errors import InputError

Folders = Annotated[list[Path], typer.Argument(metavar="DIR", help="One sweep folder, or several to read as one.")]
TableFile = Annotated[
    Path | None, typer.Option("--out", "-o", help="A .csv, .parquet, .jsonl, .md, .tex or .xlsx file.")
]
Measure = Annotated[
    str, typer.Option(help="accuracy, response_length, format_rate, truncated_rate, pass@K, or a grader's metric.")
]
OneStep = Annotated[str, typer.Option(help="A step, or each trial's final one.")]
By = Annotated[list[str] | None, typer.Option(metavar="AXIS", help="Keep these axes apart, and average the others.")]
Baseline = Annotated[list[str] | None, typer.Option(metavar="AXIS=VALUE", help="Such as curriculum=standard.")]
Average = Annotated[
    list[str] | None, typer.Option(metavar="NAME=A,B", help="A group of benchmarks. Default: those with one grader.")
]
Superseded = Annotated[bool, typer.Option("--superseded", help="With the trials that only earlier sweeps had.")]


@app.command()
def export(
    folders: Folders,
    table: Annotated[
        str, typer.Option(help="levels, summary, benchmarks, gui, screenspot, training, samples or rollouts.")
    ] = "levels",
    out: TableFile = None,
    where: Where = None,
    step: Annotated[
        str | None, typer.Option(help="A step, final or all. Default: all for levels, training and rollouts.")
    ] = None,
    measure: Measure = "accuracy",
    by: By = None,
    pivot: Annotated[str | None, typer.Option(metavar="AXIS", help="Give its values columns of their own.")] = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these values.")] = None,
    intervals: Annotated[bool, typer.Option("--intervals/--no-intervals", help="Give 95% intervals.")] = True,
    baseline: Baseline = None,
    average: Average = None,
    superseded: Superseded = False,
    address: Address = None,
) -> None:
    """Print a table, or write it to a file. A pipe gets CSV, and a file the format of its suffix."""
    from curricle.cli.condensing import show_results
    from curricle_dashboards.tables.formats import write_csv

    found = curricle.on_cluster(curricle.export, address)(
        folders,
        table,
        where=where or (),
        step=step,
        measure=measure,
        by=by or (),
        pivot=pivot,
        columns=columns or (),
        intervals=intervals,
        baseline=baseline or (),
        averages=_groups(average),
        superseded=superseded,
        out=out,
    )
    if out:
        return
    if width := width_of(sys.stdout):
        show_results(found, width)
    else:
        write_csv(found, sys.stdout)


@app.command()
def compare(
    folders: Folders,
    baseline: Baseline = None,
    on: Annotated[
        list[str] | None, typer.Option(help="Only in_dist, ood, gap, a level (d7), a benchmark or a GUI figure.")
    ] = None,
    out: TableFile = None,
    where: Where = None,
    step: OneStep = "final",
    measure: Measure = "accuracy",
    by: By = None,
    average: Average = None,
    superseded: Superseded = False,
    address: Address = None,
    interactions: Annotated[
        bool, typer.Option("--interactions", help="Test instead whether each effect depends on another axis.")
    ] = False,
) -> None:
    """Say whether trials differ from a baseline beyond noise."""
    from curricle.cli.condensing import SPARE, show_results, shown_columns

    found = curricle.on_cluster(curricle.compare, address)(
        folders,
        baseline or (),
        where=where or (),
        on=on or (),
        step=step,
        measure=measure,
        by=by or (),
        averages=_groups(average),
        superseded=superseded,
        out=out,
        interactions=interactions,
    )
    if not out and (width := width_of(sys.stdout)):
        show_results(found, width, SPARE)
    elif not out:
        print_table(shown_columns(found))
        print()
    tell(found.schema.metadata[b"findings"].decode())


@app.command()
def figure(
    folders: Folders,
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="accuracy, length, format, truncated, bars, benchmarks, switch, pass_at_k, difficulty, reward, "
            "entropy, loss or problem_length; or levels or curve, which draw any --measure by difficulty or by step.",
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="A .pdf, .svg or .png file.")],
    where: Where = None,
    color: Annotated[str | None, typer.Option(metavar="AXIS", help="The axis that has the colours.")] = None,
    on: Annotated[
        list[str] | None, typer.Option(help="Show only in_dist, ood, gap, a level (d7), a benchmark or an average.")
    ] = None,
    x: Annotated[str, typer.Option("--x", help="Draw a figure over time by step or by epoch.")] = "step",
    tokenizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model whose tokens problem_length counts.")
    ] = None,
    step: OneStep = "final",
    measure: Measure = "accuracy",
    by: By = None,
    average: Average = None,
    superseded: Superseded = False,
    address: Address = None,
) -> None:
    """Draw a figure."""
    curricle.on_cluster(curricle.figure, address)(
        folders,
        kind,
        out,
        where=where or (),
        color=color,
        on=on or (),
        x=x,
        tokenizer=tokenizer,
        step=step,
        measure=measure,
        by=by or (),
        averages=_groups(average),
        superseded=superseded,
    )


@app.command()
def report(
    folders: Folders,
    out: Annotated[Path, typer.Option("--out", "-o", help="An .html file.")] = Path("report.html"),
    where: Where = None,
    baseline: Baseline = None,
    average: Average = None,
    superseded: Superseded = False,
    address: Address = None,
) -> None:
    """Write the study as one HTML file to explore. It has findings, charts, tables and completions."""
    averages = _groups(average)
    curricle.on_cluster(curricle.report, address)(
        folders, out, where=where or (), baseline=baseline or (), averages=averages, superseded=superseded
    )
    echo(f"Wrote {out}")


def _groups(clauses: list[str] | None) -> dict[str, list[str]]:
    if wrong := [clause for clause in clauses or () if "=" not in clause]:
        raise InputError(f"--average {wrong[0]}: expected a name and benchmarks, such as math=aime24,amc23")
    return {name.strip(): [members] for name, _, members in (clause.partition("=") for clause in clauses or ())}
