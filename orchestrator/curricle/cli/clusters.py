"""submit, logs, stop, doctor and fetch."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import curricle
from curricle.api.sweeps import smoke_folder
from curricle.cli.app import app, print_json
from curricle.cli.options import (
    Address,
    AsJson,
    Cpus,
    Directory,
    Gpus,
    Halving,
    Overrides,
    Share,
    Smoke,
    SweepArgument,
    TimeLimit,
    Where,
    run_options,
)
from curricle.terminal.messages import echo
from curricle.terminal.streams import tell
from curricle.terminal.table import columns_of, print_table
from curricle_trainers.storage.files import locate

Out = Annotated[Path | None, typer.Option(help="The sweep folder.")]


@app.command()
def submit(
    sweep: SweepArgument,
    address: Annotated[str, typer.Option(metavar="URL", help="Ray's dashboard, such as http://head:8265.")],
    out: Annotated[Path, typer.Option(help="The sweep folder: a path that every node mounts, or an s3:// URI.")],
    overrides: Overrides = None,
    where: Where = None,
    share: Share = True,
    halving: Halving = True,
    time_limit: TimeLimit = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    smoke: Smoke = False,
) -> None:
    """Run a sweep on a cluster, detached from this terminal. Prints the Ray job's id."""
    options = run_options(where, time_limit, cpus, gpus, address)
    print(curricle.submit(sweep, overrides or (), out=out, share=share, halving=halving, smoke=smoke, **options))
    echo(f"To watch it: curricle logs {shlex.quote(str(smoke_folder(out) if smoke else locate(out)))} --follow")


@app.command()
def logs(
    folder: Directory,
    trial: Annotated[str | None, typer.Argument(metavar="TRIAL", help="An id, unless --where picks one.")] = None,
    where: Where = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    address: Address = None,
) -> None:
    """Print the latest run's progress, or one trial's log."""
    chosen = [*(where or ()), *([f"trial={trial}"] if trial else [])]
    for line in curricle.on_cluster(curricle.logs, address)(folder, where=chosen, follow=follow):
        tell(line)


@app.command()
def stop(folder: Directory, address: Address = None) -> None:
    """Have the folder's run save and end, wherever it is. It keeps its last whole steps."""
    stopped = curricle.on_cluster(curricle.stop, address)(folder)
    echo("Stopped. `curricle resume` goes on." if stopped else "Nothing is running in that folder.")


@app.command()
def doctor(
    sweep: Annotated[str | None, typer.Argument(metavar="SWEEP", help="Also check its models and MLflow.")] = None,
    overrides: Overrides = None,
    out: Out = None,
    address: Annotated[str | None, typer.Option(help="A dashboard's URL, a head's HOST:PORT, or auto.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check versions, GPUs, storage, MLflow and models. With --address, on every node of a cluster."""
    checks = curricle.doctor(sweep, overrides or (), out=out, address=address)
    if as_json:
        print_json({"checks": [vars(check) for check in checks]})
    else:
        rows = [(c.node, c.check, "FAILED" if c.remedy else "ok", c.detail) for c in checks]
        print_table(columns_of(("node", "check", "result", "found"), rows, keys=("node", "check")))
        for name, remedy in dict.fromkeys((check.check, check.remedy) for check in checks if check.remedy):
            tell(f"\n{name}: {remedy}")
    raise typer.Exit(int(any(check.remedy for check in checks)))


@app.command()
def fetch(sweep: SweepArgument, overrides: Overrides = None, out: Out = None) -> None:
    """Download a sweep's models and data for offline nodes."""
    from huggingface_hub.constants import HF_HOME

    for name in curricle.fetch(sweep, overrides or (), out=out):
        print(name)
    echo(f"They are in {HF_HOME}. Give the nodes that folder as HF_HOME, and set HF_HUB_OFFLINE=1 there.")
