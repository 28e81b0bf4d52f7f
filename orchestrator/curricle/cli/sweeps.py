"""plan, run, resume and extend."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.cli.app import app, print_json
from curricle.cli.data_account import print_account
from curricle.cli.forecast import print_forecast
from curricle.cli.options import (
    AsJson,
    Cpus,
    Directory,
    Gpus,
    Halving,
    Head,
    Overrides,
    Share,
    Smoke,
    SweepArgument,
    TimeLimit,
    Where,
    run_options,
)
from curricle.cli.status import print_failures, print_warnings
from curricle.jobs.submissions import recall
from curricle.redaction import redact
from curricle.terminal.messages import counted, echo
from curricle.terminal.streams import tell
from curricle.terminal.table import columns_of, print_table


@app.command()
def plan(
    sweep: SweepArgument,
    overrides: Overrides = None,
    where: Where = None,
    as_json: AsJson = False,
    share: Share = True,
    out: Annotated[Path | None, typer.Option(help="Compare the sweep with this folder.")] = None,
    gpus: Annotated[str | None, typer.Option(help="Forecast hours and disk on, say, 8x80GB or 2x8x80GB.")] = None,
    prompt: Annotated[bool, typer.Option("--show-prompt", help="Print the first trial's prompt.")] = False,
) -> None:
    """Check a sweep, and show how its data is read and its trials. Starts nothing."""
    if prompt:
        tell(curricle.show_prompt(sweep, overrides or (), where=where or ()))
        return
    found = curricle.plan(sweep, overrides or (), where=where or (), share=share, out=out, gpus=gpus)
    if as_json:
        print_json(vars(found) | {"trials": [vars(trial) for trial in found.trials]})
        return
    for data in found.data:
        print_account(data)
    rows = [(t.id, t.name, str(t.steps), t.work) for t in found.trials]
    rows += [(t["id"], t["name"], "", f"superseded: {', '.join(t['changed'])}") for t in found.superseded]
    print_table(columns_of(("trial", "name", "steps", "work"), rows, keys=["trial"])[: 4 if out else 3])
    saving = 1 - found.steps_to_run / found.steps_total if found.steps_total else 0
    tell(
        f"\n{counted(len(found.trials), 'trial')}, {counted(found.steps_total, 'step')}; "
        f"{found.steps_to_run:,} to run ({saving:.0%} saved)"
    )
    if out:
        counts = Counter(trial.work for trial in found.trials) + Counter(superseded=len(found.superseded))
        tell(", ".join(f"{count} {work}" for work, count in counts.items()))
    if found.forecast:
        print_forecast(found.forecast)


@app.command()
def run(
    sweep: SweepArgument,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The sweep folder. Default: runs/<the sweep file's name>.")] = None,
    where: Where = None,
    share: Share = True,
    reuse: Annotated[list[Path] | None, typer.Option(help="Adopt what this other sweep folder has.")] = None,
    halving: Halving = True,
    time_limit: TimeLimit = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    address: Head = None,
    smoke: Smoke = False,
) -> None:
    """Run what the folder lacks, then print the summary."""
    options = run_options(where, time_limit, cpus, gpus, address)
    options.update(halving=halving, smoke=smoke)
    result = curricle.run(sweep, overrides or (), out=out, share=share, reuse=reuse or (), **options)
    if smoke and not result.stopped:
        _print_smoke_and_exit(result)
    print_and_exit(result)


def _print_smoke_and_exit(result: curricle.Result) -> None:
    """Prints which trials worked. The accuracies of a few problems, cut short, would only mislead."""
    print_table(columns_of(("tried", "state"), ((t.name.removeprefix("label="), t.state) for t in result.trials)))
    print_failures(result.trials, error=True)
    verdict = "failed" if result.exit_status else "passed. Run the sweep again without --smoke"
    tell(f"\nThe smoke test {verdict}. Its folder can be deleted: {result.folder}")
    raise typer.Exit(result.exit_status)


@app.command()
def resume(
    folder: Directory,
    overrides: Overrides = None,
    where: Where = None,
    halving: Halving = True,
    time_limit: TimeLimit = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    address: Annotated[
        str | None,
        typer.Option(help="A dashboard's URL, a head's HOST:PORT, auto or local. Default: where it was submitted."),
    ] = None,
) -> None:
    """Continue failed, stopped and interrupted trials."""
    if not address and (before := recall(folder)):
        address = before.address
    options = run_options(where, time_limit, cpus, gpus, None if address == "local" else address)
    if address and address.startswith("http"):
        echo(f"Submitting it to {redact(address)}. `--address local` would run it here.")
        print(curricle.resubmit(folder, overrides or (), halving=halving, **options))
    else:
        print_and_exit(curricle.resume(folder, overrides or (), halving=halving, **options))


@app.command()
def extend(
    folder: Directory,
    steps: Annotated[int, typer.Option(help="The new total.")],
    lr: Annotated[float | None, typer.Option(help="For the new steps. Default: the trial's, if constant.")] = None,
    where: Where = None,
    time_limit: TimeLimit = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    address: Head = None,
) -> None:
    """Train trials longer, from their final checkpoints."""
    print_and_exit(curricle.extend(folder, steps, lr=lr, **run_options(where, time_limit, cpus, gpus, address)))


def print_and_exit(result: curricle.Result) -> None:
    """Prints a run's summary, alarms and failures, and exits with its status."""
    if not result.stopped:
        result.print_summary()
    print_warnings(result.trials, error=True)
    print_failures(result.trials, error=True)
    raise typer.Exit(result.exit_status)
