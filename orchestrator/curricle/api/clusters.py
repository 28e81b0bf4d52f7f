"""Sweeps that run elsewhere: submitting, watching and stopping them, and preparing their machines."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from curricle.api.sweeps import existing, shrink, smoke_folder
from curricle.cluster.health import check_node, run_check, storage_probe, version_string
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.tune_process import TuneProcess
from curricle.execution.options import RunOptions
from curricle.execution.prefetch import fetch_all
from curricle.execution.preflight import adapters, check_adapter, hub_data
from curricle.folder.lease import holder
from curricle.folder.logs import read_logs
from curricle.folder.records import Folder
from curricle.jobs.replies import Ended, Printed, Returned, Started
from curricle.jobs.submissions import Submission, next_run, recall, remember
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.stages import Target, build_stage_tree
from curricle.planning.trial import select
from curricle.scheduling.resources import CheckResult
from curricle.sweep.sweep_file import SweepFile, SweepSource
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record, is_remote, locate, remove_if_empty

START_SECONDS = 180.0
"""How long `submit` waits for a run's checks: longer than the head waits for a node that does not answer."""


@dataclass(frozen=True)
class Check:
    """One finding of `doctor` on one node."""

    node: str
    """The node's name, or `driver` for a check that needs no node."""
    check: str
    """What was checked, such as `versions`, `GPUs` or `storage`."""
    detail: str
    """What was found."""
    remedy: str | None
    """What to do about it, or None if it passed."""


def submit(
    sweep: SweepSource,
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
    smoke: bool = False,
) -> str:
    """Starts `run` as a Ray job, and returns the job's id once the cluster has passed its checks.

    `address` is the URL of Ray's dashboard. `out` is a path that every node mounts, or an s3:// URI. The other
    arguments are those of `run`. The job outlives this process.
    """
    from curricle.jobs.bundle import bundle_sweep

    sweep_file = SweepFile.read(sweep, overrides)
    if smoke:
        sweep_file, out, where = shrink(sweep_file, where), smoke_folder(out), ()
    made = make_sweep(sweep_file, share)
    select(made.trials, where)
    source, files = bundle_sweep(made)
    request = {"verb": "run", "source": source, "where": where, "share": share}
    return _submit_job(address, out, request, RunOptions(time_limit, cpus, gpus, halving=halving), files)


def resubmit(
    folder: str | Path,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    where: Sequence[str] = (),
    halving: bool = True,
    time_limit: str | None = None,
    cpus: int | None = None,
    gpus: str | None = None,
) -> str:
    """Starts `resume` as a Ray job, and returns the job's id once the cluster has passed its checks.

    `address` is a dashboard's URL: by default the one to which this machine last submitted the folder. On that
    cluster, `cpus` and `gpus` default to what they were then. The other arguments are those of `resume`.
    """
    before = recall(folder)
    if before and address in (None, before.address):
        address = before.address
        cpus = before.cpus if cpus is None else cpus
        gpus = gpus or before.gpus
    if not address:
        raise InputError(f"{folder} was not submitted from this machine, so give the URL of Ray's dashboard as address")
    options = RunOptions(time_limit, cpus, gpus, halving=halving)
    return _submit_job(address, folder, {"verb": "resume", "overrides": overrides, "where": where}, options, {})


def _submit_job(address: str, out: str | Path, request: Record, options: RunOptions, files: dict[str, Path]) -> str:
    from curricle.jobs.request import RemoteRequest, credentials

    root = locate(out)
    submission = Submission(address, options.cpus, options.gpus, next_run(root))
    request = request | {"out": str(root), "options": vars(options), "credentials": credentials()}
    sent = RemoteRequest(address, request, files)
    deadline = time.monotonic() + START_SECONDS
    printed, started = "", False
    try:
        for reply in sent.replies():
            if isinstance(reply, Printed):
                printed += reply.text
            elif isinstance(reply, Ended) and reply.status:
                raise InputError(reply.error or printed.strip())
            started = isinstance(reply, Started)
            if started or time.monotonic() > deadline:
                break
    finally:  # the job goes on after Ctrl-C, or a lost connection
        if not sent.status:
            remember(root, submission)
            if printed:
                echo(printed.strip())
            if sent.status is None and not started:
                echo(f"The job is sent, and has not passed its checks yet. See `ray job logs {sent.job}`.")
    return sent.job


def stop(folder: str | Path) -> bool:
    """Asks a folder's run to save and end, wherever it is, and waits. Returns False if none was running."""
    opened, asked = Folder(folder), None
    while (lease := holder(opened.root)) and lease["purpose"] == "run" and asked in (None, lease["run"]):
        if asked is None and (runs := opened.runs()) and runs[-1].number == lease["run"]:
            runs[-1].ask_to_stop()
            asked = lease["run"]
        time.sleep(0.5)
    return asked is not None


def logs(folder: str | Path, *, where: Sequence[str] = (), follow: bool = False) -> Iterator[str]:
    """Returns the lines of a folder's latest progress log, or of the log of the one trial that `where` selects.

    With `follow`, lines keep coming until the run ends.
    """
    opened = Folder(folder)
    trial, *others = select(opened.trials(), where)
    if where and others:
        raise InputError(f"{len(others) + 1} trials match; pick one, as with --where trial={trial.id}")
    return read_logs(opened, trial if where else None, follow)


def fetch(sweep: SweepSource, overrides: Sequence[str] = (), *, out: str | Path | None = None) -> list[str]:
    """Fills the hub's cache with a sweep's models and data, and returns their names.

    `sweep` and `overrides` are those of `plan`. The revisions that the folder `out` has pinned are fetched too.
    """
    return list(fetch_all(make_sweep(SweepFile.read(sweep, overrides)), existing(out)))


def doctor(
    sweep: SweepSource | None = None,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> list[Check]:
    """Checks this machine, or every node of a cluster, and returns what it found.

    Args:
        sweep: A sweep whose models, data, MLflow and LoRA targets are checked too.
        overrides: Changes to that sweep, as in `plan`.
        out: A sweep folder that every node must see.
        address: A dashboard's URL, a head's HOST:PORT, or `auto`.
    """
    requirements = NodeRequirements(version_string(), thorough=True)
    own: list[Check] = []
    if sweep:
        requirements, own = _requirements_of(make_sweep(SweepFile.read(sweep, overrides)), requirements, out)
    if not (address and address.startswith("http")):
        return check_nodes(requirements, out, address) + own
    from curricle.jobs.request import RemoteRequest, credentials

    request = {"verb": "doctor", "requirements": vars(requirements), "out": out and str(locate(out))}
    checks = []
    for reply in RemoteRequest(address, request | {"credentials": credentials()}).replies():
        if isinstance(reply, Returned):
            checks = [Check(**fields) for fields in reply.value]
        elif isinstance(reply, Ended) and reply.status:
            raise InputError(reply.error)
    return checks + own


def _requirements_of(
    sweep: Sweep, requirements: NodeRequirements, out: str | Path | None
) -> tuple[NodeRequirements, list[Check]]:
    """Returns what every node must have for the sweep's remaining work, and the checks that need no node."""
    folder, source = None, sweep.source
    with suppress(InputError, OSError):  # the check of storage reports that
        folder = existing(out)
    stages = build_stage_tree([Target.whole(spec) for spec in sweep.specs.values()], folder.store if folder else None)
    models = {(source.model_path(r.config.model.name), r.config.model.revision) for r in sweep.specs.values()}
    data = tuple(vars(own) for own in hub_data(stages))
    requirements = replace(
        requirements, models=tuple(sorted(models, key=str)), tracking_uri=source.tracking_uri, data=data
    )
    remedy = "Correct lora.targets, or leave it out to adapt every linear layer."
    found = [run_check("LoRA", partial(check_adapter, adapter, sweep, folder), remedy) for adapter in adapters(stages)]
    return requirements, [Check("driver", **vars(own)) for own in found]


def check_nodes(requirements: NodeRequirements, out: str | Path | None, address: str | None) -> list[Check]:
    """Returns the checks of every node of the Ray at `address`, or with None those of this machine."""
    found: list[tuple[str, CheckResult]] = []
    with ExitStack() as stack:
        if root := out and locate(out):
            if not (is_remote(root) or root.exists()):
                stack.callback(remove_if_empty, root)
            try:
                requirements = replace(requirements, witness=stack.enter_context(storage_probe(root)))
            except Exception as error:  # botocore's errors are no OSErrors
                remedy = "Choose a folder that can be written, or check AWS_ENDPOINT_URL and the AWS credentials."
                found.append(("driver", CheckResult("storage", f"{root} cannot be written: {error}", remedy)))
        if address:
            from curricle.jobs.request import credentials

            # Nodes are held to the machine that would drive the sweep.
            setup = ClusterSetup(replace(requirements, build=version_string()), address, secrets=credentials())
            nodes = stack.enter_context(TuneProcess(setup)).cluster().nodes
            found += [(node.name, own) for node in nodes for own in node.findings]
        else:
            report = check_node(requirements, 0)
            found += [(report.host, own) for own in report.findings]
    return [Check(node, **vars(own)) for node, own in found]
