"""The application to which every command adds itself, and how commands print records."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stderr
from importlib.metadata import version
from typing import Annotated

import typer

from curricle.cli.help import Commands
from curricle.terminal.streams import Shield, tell

app = typer.Typer(
    cls=Commands,
    help="Runs studies of LLM post-training from one YAML grid, and says which differences are beyond noise.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"curricle {version('curricle')}")
        raise typer.Exit


@app.callback()
def _let_progress_bars_draw(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    # The live table and the hub's download bars move the cursor. Usage errors and tracebacks come after this ends.
    if isinstance(sys.stderr, Shield):
        context.with_resource(redirect_stderr(sys.stderr.bare))


def print_json(value: object) -> None:
    """Prints one JSON value: indented on a terminal, and on one line in a pipe."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_records(records: Iterable[Mapping[str, object]]) -> None:
    """Prints each record as a paragraph, with its fields one under another. It suits texts too long for a table."""
    for record in records:
        short, texts = [], []
        for name, value in record.items():
            if isinstance(value, str) and len(value.split()) > 1:
                texts.append(f"{name}: {value}".replace("\n", "\n  "))
            elif value is not None:
                short.append(f"{name}={value}")
        tell("\n".join([" ".join(short), *texts, ""]))
