"""Sweeps that run elsewhere: submitting, watching and stopping them, and preparing their machines."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from curricle.api.sweeps import existing, options_of
from curricle.cluster.executor import Executor
from curricle.cluster.health import build, examine, finding, witness
from curricle.cluster.messages import Finding, Needs, Setup
from curricle.fetching import fetch_all
from curricle.folder.lease import holder
from curricle.folder.logs import read_logs
from curricle.folder.records import Folder
from curricle.planning import Sweep, make_sweep
from curricle.preflight import adapters, check_adapter, hub_data
from curricle.progress import say
from curricle.remote.addresses import Submission, next_run, remember
from curricle.runner import UNDER_WAY
from curricle.stages import Goal, cut_stages
from curricle.sweep.source import Source
from curricle.trial import select
from curricle_datasets.errors import InputError
from curricle_trainers.files import Record, is_remote, locate

START_SECONDS = 180.0
"""Longer than the head waits for a node that does not answer."""


@dataclass(frozen=True)
class Check:
    node: str
    check: str
    detail: str
    remedy: str | None
    """None if it passed."""


def submit(
    sweep: str | Path,
    overrides: Sequence[str] = (),
    *,
    address: str,
    out: str | Path,
    where: Sequence[str] = (),
    share: bool = True,
    halving: bool = True,
    time_limit: str | None = None,
    cpus: int | None = None,
    gpus: str | None = None,
) -> str:
    """Starts `run` as a Ray job at a dashboard's URL. Gives the job's id, once the cluster has passed its checks."""
    from curricle.remote.parcel import wrap

    made = make_sweep(Source.read(sweep, overrides), share)
    select(made.trials, where)
    source, files = wrap(made)
    options = {"where": where, "share": share, "halving": halving, "time_limit": time_limit, "cpus": cpus, "gpus": gpus}
    return detach(address, out, {"verb": "run", "source": source, "options": options}, files)


def detach(address: str, out: str | Path, request: Record, files: dict[str, Path]) -> str:
    from curricle.remote.errand import Errand, credentials

    root, options = locate(out), request["options"]
    options_of(options["cpus"], options["gpus"], options["time_limit"], options["halving"])
    submission = Submission(address, options["cpus"], options["gpus"], next_run(root))
    errand = Errand(address, request | {"out": str(root), "credentials": credentials()}, files)
    began, said = time.monotonic(), ""
    try:
        for reply in errand.replies():
            said += reply.get("err", "")
            if reply.get("status"):
                raise InputError((said.partition("error: ")[2] or said).strip())
            if UNDER_WAY in said or time.monotonic() - began > START_SECONDS:
                break
    finally:  # the job goes on after Ctrl-C, or a lost connection
        if not errand.status:
            remember(root, submission)
            if said:
                say(said.strip())
            if errand.status is None and UNDER_WAY not in said:
                say(f"The job is sent, and has not passed its checks yet. See `ray job logs {errand.job}`.")
    return errand.job


def stop(folder: str | Path) -> bool:
    """Asks the folder's run to save and end, wherever it is, and waits for that. False if none was running."""
    opened, asked = Folder(folder), None
    while (lease := holder(opened.root)) and lease["purpose"] == "run" and asked in (None, lease["run"]):
        if asked is None and (runs := opened.runs()) and runs[-1].number == lease["run"]:
            runs[-1].ask_to_stop()
            asked = lease["run"]
        time.sleep(0.5)
    return asked is not None


def logs(folder: str | Path, *, where: Sequence[str] = (), follow: bool = False) -> Iterator[str]:
    """The lines of the latest run's progress, or with `where` those of one trial's trainer."""
    opened = Folder(folder)
    trial, *others = select(opened.trials(), where)
    if where and others:
        raise InputError(f"{len(others) + 1} trials match; pick one, as with --where trial={trial.id}")
    return read_logs(opened, trial if where else None, follow)


def fetch(sweep: str | Path, overrides: Sequence[str] = (), *, out: str | Path | None = None) -> list[str]:
    """Fills the hub's cache with a sweep's models and data, and names them. `out` adds its pinned revisions."""
    return list(fetch_all(make_sweep(Source.read(sweep, overrides)), existing(out)))


def doctor(
    sweep: str | Path | None = None,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> list[Check]:
    """Checks this machine, or every node at `address`: also for the folder `out`, and for what a sweep needs.

    That is its models, its data, its MLflow and its LoRA targets.
    """
    needs = Needs(build(), thorough=True)
    own: list[Check] = []
    if sweep:
        needs, own = _needs_of(make_sweep(Source.read(sweep, overrides)), needs, out)
    if not (address and address.startswith("http")):
        return examine_nodes(needs, out, address) + own
    from curricle.remote.errand import Errand, credentials

    request = {"verb": "doctor", "needs": vars(needs), "out": out and str(locate(out)), "credentials": credentials()}
    replies = list(Errand(address, request).replies())
    if replies[-1]["status"]:
        raise InputError("".join(reply.get("err", "") for reply in replies).removeprefix("error: ").strip())
    return [Check(**check) for reply in replies for check in reply.get("checks", ())] + own


def _needs_of(sweep: Sweep, needs: Needs, out: str | Path | None) -> tuple[Needs, list[Check]]:
    """Returns what every node must have for the sweep's remaining work, and the checks that need no node."""
    folder, source = None, sweep.source
    with suppress(InputError, OSError):  # the check of storage reports that
        folder = existing(out)
    stages = cut_stages([Goal.whole(recipe) for recipe in sweep.recipes.values()], folder.store if folder else None)
    models = {(source.model_path(r.config.model.name), r.config.model.revision) for r in sweep.recipes.values()}
    data = tuple(vars(own) for own in hub_data(stages))
    needs = replace(needs, models=tuple(sorted(models, key=str)), tracking_uri=source.tracking_uri, data=data)
    remedy = "Correct lora.targets, or leave it out to adapt every linear layer."
    found = [finding("LoRA", partial(check_adapter, adapter, sweep, folder), remedy) for adapter in adapters(stages)]
    return needs, [Check("driver", **vars(own)) for own in found]


def examine_nodes(needs: Needs, out: str | Path | None, address: str | None) -> list[Check]:
    found: list[tuple[str, Finding]] = []
    with ExitStack() as stack:
        if root := out and locate(out):
            if not (is_remote(root) or root.exists()):
                stack.callback(_remove_if_empty, root)
            try:
                needs = replace(needs, witness=stack.enter_context(witness(root)))
            except Exception as error:  # botocore's share no base with the file system's
                remedy = "Choose a folder that can be written, or check AWS_ENDPOINT_URL and the AWS credentials."
                found.append(("driver", Finding("storage", f"{root} cannot be written: {error}", remedy)))
        if address:
            from curricle.remote.errand import credentials

            # Nodes are held to the machine that would drive the sweep.
            setup = Setup(replace(needs, build=build()), address, secrets=credentials())
            nodes = stack.enter_context(Executor(setup)).cluster().nodes
            found += [(node.name, own) for node in nodes for own in node.findings]
        else:
            report = examine(needs, 0)
            found += [(report.host, own) for own in report.findings]
    return [Check(node, **vars(own)) for node, own in found]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
