"""Commands that look after a sweep folder."""

from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.cli.app import app
from curricle.cli.options import Directory, Where
from curricle.terminal.messages import echo
from curricle.terminal.streams import tell


@app.command()
def sync(folder: Directory, uri: Annotated[str | None, typer.Option(help="Publish there instead.")] = None) -> None:
    """Bring MLflow up to date with the folder, or rebuild it."""
    curricle.sync(folder, uri=uri)
    echo("MLflow is up to date.")


@app.command()
def clean(folder: Directory, where: Where = None) -> None:
    """Free disk space. Finished trials lose their optimisers, and unfinished ones their older checkpoints."""
    print(f"Freed {curricle.clean(folder, where=where or ()) / 2**20:,.1f} MiB")


@app.command()
def regrade(folder: Directory) -> None:
    """Score stored completions again with today's graders. Needs no model."""
    tell("Graded {:,} completions again; {:,} scores changed".format(*curricle.regrade(folder)))


@app.command()
def pack(folder: Directory, out: Annotated[Path, typer.Option("--out", "-o", help="A new folder.")]) -> None:
    """Copy a study without its weights."""
    curricle.pack(folder, out)
    echo(f"Packed into {out}")


@app.command()
def save_model(
    folder: Directory,
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder.")],
    trial: Annotated[str | None, typer.Argument(metavar="TRIAL", help="An id, unless --where picks one.")] = None,
    where: Where = None,
    adapter: Annotated[bool, typer.Option("--adapter", help="Write only the LoRA adapter.")] = False,
) -> None:
    """Write a trial as a Hugging Face folder."""
    chosen = [*(where or ()), *([f"trial={trial}"] if trial else [])]
    echo(f"Wrote the weights of step {curricle.save_model(folder, out, where=chosen, adapter=adapter)} to {out}")


@app.command()
def ui(
    folder: Directory, port: Annotated[int, typer.Option(min=1, max=65535, help="The port on this machine.")] = 5000
) -> None:
    """Bring MLflow up to date, and serve its UI on loopback."""
    raise typer.Exit(curricle.ui(folder, port=port))
