"""The application to which every command adds itself, and how commands print records."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stderr

import typer

from curricle.terminal.streams import Shield, tell

app = typer.Typer(
    help="Sweeps over LLM post-training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _let_progress_bars_draw(context: typer.Context) -> None:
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
