"""plan, run, resume and extend."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import curricle
from curricle.api.clusters import submit_job
from curricle.cli.app import AsJson, Directory, Where, app, print_json
from curricle.cli.folders import print_failures
from curricle.cli.results import print_summary
from curricle.jobs.submissions import recall
from curricle.planning.planner import make_sweep
from curricle.planning.show_prompt import show_prompt
from curricle.planning.trial import select
from curricle.sweep.sweep_file import SweepFile
from curricle.terminal.messages import counted, echo
from curricle.terminal.streams import tell
from curricle.terminal.table import columns_of, print_table

SweepArgument = Annotated[str, typer.Argument(metavar="SWEEP", help="A YAML file, or the name of a ready sweep.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as base.train.lr=3e-6.")]
Share = Annotated[bool, typer.Option("--share/--no-share", help="Run the steps that trials have in common once.")]
Halving = Annotated[bool, typer.Option("--halving/--no-halving", help="Follow the sweep's successive halving.")]
TimeLimit = Annotated[str | None, typer.Option(help="Such as 4h. Stops before then, with exit status 75.")]
Cpus = Annotated[int | None, typer.Option(help="Cores to use, or that a cluster grows to. Default: all.")]
Gpus = Annotated[str | None, typer.Option(help="GPUs to use, or that a cluster grows to, such as 2 or 8x80GB.")]
Head = Annotated[str | None, typer.Option(help="Attach to a running Ray cluster: its head's HOST:PORT, or auto.")]


@app.command()
def plan(
    sweep: SweepArgument,
    overrides: Overrides = None,
    where: Where = None,
    as_json: AsJson = False,
    share: Share = True,
    out: Annotated[Path | None, typer.Option(help="Compare the sweep with this folder.")] = None,
    gpus: Annotated[str | None, typer.Option(help="Forecast shares, disk and schedule on, say, 8x80GB.")] = None,
    prompt: Annotated[bool, typer.Option("--show-prompt", help="Print the first trial's prompt.")] = False,
) -> None:
    """Check a sweep and show its trials. Starts nothing."""
    if prompt:
        made = make_sweep(SweepFile.read(sweep, overrides or ()))
        tell(show_prompt(made, select(made.trials, where or ())[0]))
        return
    found = curricle.plan(sweep, overrides or (), where=where or (), share=share, out=out, gpus=gpus)
    if as_json:
        print_json(vars(found) | {"trials": [vars(trial) for trial in found.trials]})
        return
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
        _print_forecast(found.forecast, {trial.id: trial.name for trial in found.trials})


def _print_forecast(forecast: dict[str, Any], names: dict[str, str]) -> None:
    print()
    columns = columns_of(
        ("job", "steps", "GPUs", "ranks", "GB a rank", "from", "to"),
        (
            (
                names[job["trials"][0]] if len(job["trials"]) == 1 else f"shared by {len(job['trials'])} trials",
                "{}-{}".format(*job["steps"]),
                f"{job['gpus']:g}",
                job["workers"],
                f"{job['memory_gb']:.1f}" + ("" if job["fits"] else " (may not fit)"),
                f"{job['start']:.0%}",
                f"{job['end']:.0%}",
            )
            for job in forecast["jobs"]
        ),
        keys=("job", "steps"),
    )
    print_table(columns)
    tell(
        f"\nTimes are shares of the whole run, and {forecast['gpu_use']:.0%} of the GPUs' time is taken. "
        f"Checkpoints: {forecast['disk_gb']:,.1f} GB at the end, {forecast['peak_disk_gb']:,.1f} GB at most."
    )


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
) -> None:
    """Run what the folder lacks, then print the summary."""
    options: dict[str, Any] = {"halving": halving, "time_limit": time_limit, "cpus": cpus, "gpus": gpus}
    options |= {"where": where or (), "share": share, "reuse": reuse or (), "address": address}
    print_and_exit(curricle.run(sweep, overrides or (), out=out, **options))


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
    if (before := recall(folder)) and address in (None, before.address):
        address, cpus, gpus = before.address, before.cpus if cpus is None else cpus, gpus or before.gpus
    options: dict[str, Any] = {"halving": halving, "time_limit": time_limit, "cpus": cpus, "gpus": gpus}
    options |= {"overrides": overrides or (), "where": where or ()}
    if address and address.startswith("http"):
        echo(f"Submitting it to {address}. `--address local` would run it here.")
        print(submit_job(address, folder, {"verb": "resume", "options": options}, {}))
    else:
        print_and_exit(curricle.resume(folder, address=None if address == "local" else address, **options))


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
    options: dict[str, Any] = {"time_limit": time_limit, "cpus": cpus, "gpus": gpus, "address": address}
    print_and_exit(curricle.extend(folder, steps, lr=lr, where=where or (), **options))


def print_and_exit(result: curricle.Result) -> None:
    if not result.stopped:
        print_summary(result.folder, [trial.id for trial in result.trials])
    print_failures(result.trials, error=True)
    raise typer.Exit(result.exit_status)
