"""Commands that look after a sweep folder."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.cli.app import app, print_json
from curricle.cli.options import Address, AsJson, Directory, Where
from curricle.terminal.messages import counted, echo
from curricle.terminal.streams import tell
from curricle.terminal.table import columns_of, print_table
from curricle_trainers.storage.alarms import alarm_name

MAX_TRIALS_NAMED = 5


@app.command()
def status(folder: Directory, where: Where = None, as_json: AsJson = False, address: Address = None) -> None:
    """Show where each trial stands."""
    trials = curricle.on_cluster(curricle.status, address)(folder, where=where or ())
    if as_json:
        print_json({"trials": [vars(trial) for trial in trials]})
        return
    rows = ((t.id, t.name, t.state, f"{t.step}/{t.steps}", ", ".join(map(alarm_name, t.warnings))) for t in trials)
    columns = columns_of(("trial", "name", "state", "step", "warnings"), rows, keys=["trial"])
    print_table(columns if any(trial.warnings for trial in trials) else columns[:-1])
    tell("\n" + ", ".join(f"{count} {state}" for state, count in Counter(t.state for t in trials).items()))
    print_warnings(trials)
    print_failures(trials)


def print_warnings(trials: Sequence[curricle.TrialStatus], error: bool = False) -> None:
    """Prints each alarm once, with the first trials that raise it, on standard error if `error` is set."""
    raised = defaultdict(list)
    for trial in trials:
        for warning in trial.warnings:
            raised[warning].append(trial.name)
    for warning, names in raised.items():
        more = f"; and {len(names) - MAX_TRIALS_NAMED:,} more" if len(names) > MAX_TRIALS_NAMED else ""
        which = f"In {counted(len(names), 'trial')}: {'; '.join(names[:MAX_TRIALS_NAMED])}{more}"
        (echo if error else tell)(f"\nwarning: {warning}.\n  {which}")


def print_failures(trials: Sequence[curricle.TrialStatus], error: bool = False) -> None:
    """Prints each failed trial's error and log, on standard error if `error` is set."""
    for trial in trials:
        if trial.error:
            log = f"\n  log: {trial.log}" if trial.log else ""
            (echo if error else tell)(f"\n{trial.name}: {trial.error}{log}")


@app.command()
def sync(folder: Directory, uri: Annotated[str | None, typer.Option(help="Publish there instead.")] = None) -> None:
    """Bring MLflow up to date with the folder, or rebuild it."""
    curricle.sync(folder, uri=uri)
    echo("MLflow is up to date.")


@app.command()
def clean(folder: Directory, where: Where = None) -> None:
    """Free disk. Finished trials lose their optimisers, and unfinished ones their older checkpoints."""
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
    trial: Annotated[str | None, typer.Argument(metavar="[TRIAL]", help="An id, unless --where picks one.")] = None,
    where: Where = None,
    adapter: Annotated[bool, typer.Option("--adapter", help="Write only the LoRA adapter.")] = False,
) -> None:
    """Write a trial as a Hugging Face folder."""
    chosen = [*(where or ()), *([f"trial={trial}"] if trial else [])]
    echo(f"Wrote the weights of step {curricle.save_model(folder, out, where=chosen, adapter=adapter)} to {out}")


@app.command()
def ui(folder: Directory, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on loopback."""
    raise typer.Exit(curricle.ui(folder, port=port))
