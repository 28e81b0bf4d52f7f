"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only the trials that match. May be repeated.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SweepArgument = Annotated[str, typer.Argument(metavar="SWEEP", help="A YAML file, or the name of a ready sweep.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Changes to the sweep, such as base.train.lr=3e-6.")
]
Share = Annotated[bool, typer.Option("--share/--no-share", help="Run the steps that trials have in common once.")]
Halving = Annotated[bool, typer.Option("--halving/--no-halving", help="Follow the sweep's successive halving.")]
Smoke = Annotated[
    bool,
    typer.Option("--smoke", help="Only try it: a trial of each kind, for two short steps, in the folder OUT-smoke."),
]
TimeLimit = Annotated[str | None, typer.Option(help="Such as 4h. Stops before then, with exit status 75.")]
Cpus = Annotated[int | None, typer.Option(help="Cores to use, or that a cluster grows to. Default: all.")]
Gpus = Annotated[str | None, typer.Option(help="GPUs to use, or that a cluster grows to, such as 2 or 8x80GB.")]
Head = Annotated[str | None, typer.Option(help="Attach to a running Ray cluster: its head's HOST:PORT, or auto.")]
Address = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read DIR on this cluster. Default: where it was submitted, if need be."),
]


def run_options(
    where: list[str] | None, time_limit: str | None, cpus: int | None, gpus: str | None, address: str | None
) -> dict[str, Any]:
    """Returns the keyword arguments that every verb that runs trials takes."""
    return {"where": where or (), "time_limit": time_limit, "cpus": cpus, "gpus": gpus, "address": address}
