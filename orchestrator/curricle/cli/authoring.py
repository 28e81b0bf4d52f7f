"""init and schema."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.cli.app import app, print_json
from curricle.terminal.messages import echo


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sweep file to write, such as study.yaml.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="READY_SWEEP", help="Copy this ready sweep, such as capo_math.")
    ] = None,
) -> None:
    """Write a commented sweep file to start from."""
    written = shlex.quote(str(curricle.init(file, source)))
    echo(f"Wrote {written}. Edit it, and then check it with: curricle plan {written}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of sweep files, for editors."""
    print_json(curricle.schema())
