"""One run of a sweep in a folder, from taking its lease to the last update of MLflow."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from curricle.cluster.failures import is_disk_full
from curricle.cluster.health import GPU_CHECK, hub_token, storage_probe, version_string
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.tune_process import RayDied, TuneProcess
from curricle.execution.dispatcher import Dispatcher
from curricle.execution.journal import Journal
from curricle.execution.monitor import Monitor
from curricle.execution.options import RunOptions
from curricle.execution.preflight import Preflight, refuse_unusable_gpus
from curricle.execution.progress import Progress
from curricle.execution.signals import Stop
from curricle.folder.lease import Lease
from curricle.folder.logs import Log
from curricle.folder.records import Folder, Run
from curricle.folder.retention import prune, remove_orphans
from curricle.folder.status import statuses
from curricle.folder.transfer import import_results
from curricle.planning.halving import SuccessiveHalving
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage, Target, build_stage_tree
from curricle.planning.trial import Trial
from curricle.redaction import redact
from curricle.scheduling.placement import assign
from curricle.scheduling.resources import Cluster
from curricle.scheduling.scheduler import Scheduler
from curricle.terminal.messages import counted, echo
from curricle.tracking.process import Tracking
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage import layout

RAY_RESTARTS = 2
MAX_FAULTS_SHOWN = 5
EXPLANATIONS = {
    "time_limit": "The time limit is near.",
    "disk_full": "The disk is full. Make room, perhaps with `curricle clean`.",
    "lease_lost": "Another process has taken over the folder, or it was moved.",
    "stop": "Stopped by `curricle stop`.",
    "unfit_node": "A node that joined is not fit for the sweep: mend it or take it away.",
}


class Runner:
    """Runs what a folder lacks of the selected trials, as stages that it cuts and dispatches round by round."""

    def __init__(
        self,
        folder: Folder,
        sweep: Sweep,
        selected: Sequence[Trial],
        options: RunOptions,
        reuse: Sequence[Folder] = (),
        on_start: Callable[[], None] | None = None,
    ) -> None:
        """`reuse` are folders to import results from. `on_start` is called when a round has passed its checks."""
        self._folder = folder
        self._sweep = sweep
        self._selected = selected
        self._options = options
        self._reuse = reuse
        self._on_start = on_start
        self._stop = Stop(options.limit_seconds())
        self._ray = ExitStack()
        self._connection: tuple[TuneProcess, Cluster] | None = None
        self._rounds = SuccessiveHalving(sweep, selected, folder.store, options.halving)
        if sweep.halving and folder.runs():  # a failed trial that is not tried again must not hold up its contest
            failed = {status.id for status in statuses(folder, sweep.trials) if status.state == "failed"}
            self._rounds.failed = failed - {trial.id for trial in selected}

    def run(self) -> str | None:
        """Runs to the end and returns None, or returns why it stopped early, as a key of `EXIT_STATUS`."""
        folder = self._folder
        number = folder.next_run()
        quoted = shlex.quote(str(folder.root))
        echo(f"{self._sweep.source.name}: {counted(len(self._selected), 'trial')}, in {folder.root}")
        with Lease(folder.root, "run", number) as lease, self._stop, self._ray:
            remove_orphans(folder.store)
            if self._options.address:  # an unfit cluster is refused before the folder records a run
                self._connect()
            for other in self._reuse:
                import_results(folder, other, self._sweep, self._selected)
            everything = len(self._selected) == len(self._sweep.trials)
            run = folder.begin(number, self._sweep, None if everything else [trial.id for trial in self._selected])
            with (
                closing(Log(run.path / layout.PROGRESS_LOG)) as log,
                Progress(log.write) as progress,
                Tracking(folder.root, self._sweep.source.tracking_uri, progress.echo) as tracking,
            ):
                try:
                    reason = self._run_rounds(Journal(run, progress), Monitor(lease, run, tracking, self._stop))
                except Exception as error:
                    log.write(redact(f"error: {error}"))
                    raise
                self._disconnect()
                if not lease.lost:
                    self._tidy(run, reason)
                    if cause := tracking.finish(timeout=10 if reason else 120):
                        progress.echo(f"MLflow is behind ({cause}). To catch up: curricle sync {quoted}")
                ending = reason and f"{EXPLANATIONS.get(reason, 'Interrupted.')} To go on: curricle resume {quoted}"
                if ending and self._options.address:
                    ending += "\nUnless the sweep was submitted, add the cluster's --address."
                log.write(ending or "The run has ended.")
        if ending:
            echo(ending)
        return reason

    def _run_rounds(self, journal: Journal, monitor: Monitor) -> str | None:
        """Runs each round of successive halving, or the only round. Returns the reason if work is left."""
        preflight = Preflight(self._sweep, self._folder, journal.progress.echo)
        for targets in self._rounds:
            self._rounds.store_decisions()
            if stages := self._checked_stages(targets, preflight, journal):
                scheduler = self._schedule(stages, journal)
                self._dispatch(scheduler, journal, monitor)
                if scheduler.waiting:
                    return self._stop.reason
            self._rounds.failed |= journal.failed
        return None

    def _checked_stages(self, targets: list[Target], preflight: Preflight, journal: Journal) -> list[Stage]:
        """Returns the stages that the folder lacks, without those of trials that fail their checks."""
        stages = build_stage_tree(targets, self._folder.store)
        if stages and (faults := preflight.faults(stages)):
            journal.refuse(faults)
            failed = self._rounds.failed | journal.failed
            return build_stage_tree([target for target in targets if target.spec.id not in failed], self._folder.store)
        return stages

    def _schedule(self, stages: list[Stage], journal: Journal) -> Scheduler:
        _, cluster = self._connect()
        refuse_unusable_gpus(stages, cluster)
        scheduler, unavailable = assign(self._folder, self._sweep, stages, cluster)
        journal.refuse(unavailable)
        if jobs := scheduler.waiting:
            steps = sum(job.stage.end - job.stage.start for job in jobs)
            journal.progress.echo(f"{counted(steps, 'step')} to run, in {counted(len(jobs), 'stage')}")
            journal.progress.expect(len(jobs))
            journal.time_left.expect(job.stage for job in jobs)
            if self._on_start:
                self._on_start()
        return scheduler

    def _dispatch(self, scheduler: Scheduler, journal: Journal, monitor: Monitor) -> None:
        """Runs jobs until none is left, or a stop has drained the running ones. A Ray that dies is started again."""
        for restarts_left in reversed(range(RAY_RESTARTS + 1)):
            tune, _ = self._connect()
            dispatcher = Dispatcher(self._folder, self._sweep, journal, self._stop, scheduler, tune)
            try:
                while dispatcher.busy:
                    self._step(dispatcher, monitor)
                return
            except RayDied as error:
                self._disconnect()
                dispatcher.abandon(str(error))
                if self._stop.reason:
                    return
                if not restarts_left:
                    raise

    def _step(self, dispatcher: Dispatcher, monitor: Monitor) -> None:
        try:
            dispatcher.step()
            monitor.poll()
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._stop.request("disk_full")

    def _connect(self) -> tuple[TuneProcess, Cluster]:
        """Returns the Tune process and the cluster that it offers. It is started if it is not running."""
        if not self._connection:
            tune = self._ray.enter_context(TuneProcess(self._cluster_setup()))
            found = tune.cluster()
            if self._options.address:
                _refuse_unfit_nodes(found)
            self._connection = tune, _within_limits(found, self._options)
        return self._connection

    def _disconnect(self) -> None:
        self._connection = None
        self._ray.close()

    def _cluster_setup(self) -> ClusterSetup:
        options = self._options
        if not options.address:
            gpus = options.gpu_limits()
            return ClusterSetup(NodeRequirements(version_string()), None, options.cpus, gpus.count if gpus else None)
        paths = self._sweep.source.model_folders(trial.config["model"]["name"] for trial in self._selected)
        probe = self._ray.enter_context(storage_probe(self._folder.root))
        requirements = NodeRequirements(version_string(), probe, tuple((path, None) for path in paths))
        return ClusterSetup(requirements, options.address, secrets=hub_token())

    def _tidy(self, run: Run, reason: str | None) -> None:
        remove_orphans(self._folder.store)
        prune(self._folder.store, self._folder.checkpoint_owners())
        with suppress(OSError):  # on a full disk; the lease's end says as much
            for trial in self._selected:
                if trial.id in self._rounds.halted:
                    run.write(layout.HALTED, trial.id, self._rounds.halted[trial.id])
            run.end(reason or "finished")


def _refuse_unfit_nodes(cluster: Cluster) -> None:
    """Raises InputError for the nodes' faults, except those of GPUs, which the sweep may not need."""
    failed = [(node, check) for node in cluster.nodes for check in node.findings if check.remedy]
    faults = [check.about(node.name) for node, check in failed if check.check != GPU_CHECK]
    if len(faults) > MAX_FAULTS_SHOWN:
        faults[MAX_FAULTS_SHOWN:] = [f"and {len(faults) - MAX_FAULTS_SHOWN} more"]
    if faults:
        raise InputError("\n".join(faults))


def _within_limits(found: Cluster, options: RunOptions) -> Cluster:
    """Returns the cluster at the size that the options state. On an attached one, that is what it can grow to."""
    cpus = options.cpus or found.cpus
    found = replace(found, cpus=cpus, memory=found.memory * cpus // found.cpus if found.cpus else sys.maxsize)
    if gpus := options.gpu_limits():
        return replace(
            found, gpus=gpus.count, gpu_memory=gpus.memory or found.gpu_memory, per_node=gpus.stated_per_node
        )
    return found
