"""Sweeps that run elsewhere: submitting, watching and stopping them, and preparing their machines."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from curricle.api.sweeps import existing, options_of
from curricle.cluster.health import check_node, finding, version_string, witness
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.tune_process import TuneProcess
from curricle.execution.prefetch import fetch_all
from curricle.execution.preflight import adapters, check_adapter, hub_data
from curricle.execution.runner import UNDER_WAY
from curricle.folder.lease import holder
from curricle.folder.logs import read_logs
from curricle.folder.records import Folder
from curricle.jobs.submissions import Submission, next_run, remember
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.stages import Target, build_stage_tree
from curricle.planning.trial import select
from curricle.scheduling.resources import CheckResult
from curricle.sweep.sweep_file import SweepFile
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record, is_remote, locate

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
    from curricle.jobs.bundle import bundle_sweep

    made = make_sweep(SweepFile.read(sweep, overrides), share)
    select(made.trials, where)
    source, files = bundle_sweep(made)
    options = {"where": where, "share": share, "halving": halving, "time_limit": time_limit, "cpus": cpus, "gpus": gpus}
    return submit_job(address, out, {"verb": "run", "source": source, "options": options}, files)


def submit_job(address: str, out: str | Path, request: Record, files: dict[str, Path]) -> str:
    from curricle.jobs.request import RemoteRequest, credentials

    root, options = locate(out), request["options"]
    options_of(options["cpus"], options["gpus"], options["time_limit"], options["halving"])
    submission = Submission(address, options["cpus"], options["gpus"], next_run(root))
    remote_request = RemoteRequest(address, request | {"out": str(root), "credentials": credentials()}, files)
    began, said = time.monotonic(), ""
    try:
        for reply in remote_request.replies():
            said += reply.get("err", "")
            if reply.get("status"):
                raise InputError((said.partition("error: ")[2] or said).strip())
            if UNDER_WAY in said or time.monotonic() - began > START_SECONDS:
                break
    finally:  # the job goes on after Ctrl-C, or a lost connection
        if not remote_request.status:
            remember(root, submission)
            if said:
                echo(said.strip())
            if remote_request.status is None and UNDER_WAY not in said:
                echo(f"The job is sent, and has not passed its checks yet. See `ray job logs {remote_request.job}`.")
    return remote_request.job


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
    return list(fetch_all(make_sweep(SweepFile.read(sweep, overrides)), existing(out)))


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
    needs = NodeRequirements(version_string(), thorough=True)
    own: list[Check] = []
    if sweep:
        needs, own = _needs_of(make_sweep(SweepFile.read(sweep, overrides)), needs, out)
    if not (address and address.startswith("http")):
        return examine_nodes(needs, out, address) + own
    from curricle.jobs.request import RemoteRequest, credentials

    request = {"verb": "doctor", "needs": vars(needs), "out": out and str(locate(out)), "credentials": credentials()}
    replies = list(RemoteRequest(address, request).replies())
    if replies[-1]["status"]:
        raise InputError("".join(reply.get("err", "") for reply in replies).removeprefix("error: ").strip())
    return [Check(**check) for reply in replies for check in reply.get("checks", ())] + own


def _needs_of(sweep: Sweep, needs: NodeRequirements, out: str | Path | None) -> tuple[NodeRequirements, list[Check]]:
    """Returns what every node must have for the sweep's remaining work, and the checks that need no node."""
    folder, source = None, sweep.source
    with suppress(InputError, OSError):  # the check of storage reports that
        folder = existing(out)
    stages = build_stage_tree([Target.whole(spec) for spec in sweep.specs.values()], folder.store if folder else None)
    models = {(source.model_path(r.config.model.name), r.config.model.revision) for r in sweep.specs.values()}
    data = tuple(vars(own) for own in hub_data(stages))
    needs = replace(needs, models=tuple(sorted(models, key=str)), tracking_uri=source.tracking_uri, data=data)
    remedy = "Correct lora.targets, or leave it out to adapt every linear layer."
    found = [finding("LoRA", partial(check_adapter, adapter, sweep, folder), remedy) for adapter in adapters(stages)]
    return needs, [Check("driver", **vars(own)) for own in found]


def examine_nodes(needs: NodeRequirements, out: str | Path | None, address: str | None) -> list[Check]:
    found: list[tuple[str, CheckResult]] = []
    with ExitStack() as stack:
        if root := out and locate(out):
            if not (is_remote(root) or root.exists()):
                stack.callback(_remove_if_empty, root)
            try:
                needs = replace(needs, witness=stack.enter_context(witness(root)))
            except Exception as error:  # botocore's share no base with the file system's
                remedy = "Choose a folder that can be written, or check AWS_ENDPOINT_URL and the AWS credentials."
                found.append(("driver", CheckResult("storage", f"{root} cannot be written: {error}", remedy)))
        if address:
            from curricle.jobs.request import credentials

            # Nodes are held to the machine that would drive the sweep.
            setup = ClusterSetup(replace(needs, build=version_string()), address, secrets=credentials())
            nodes = stack.enter_context(TuneProcess(setup)).cluster().nodes
            found += [(node.name, own) for node in nodes for own in node.findings]
        else:
            report = check_node(needs, 0)
            found += [(report.host, own) for own in report.findings]
    return [Check(node, **vars(own)) for node, own in found]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
