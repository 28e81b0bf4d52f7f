"""One run of a sweep in a folder, from taking its lease to the last update of MLflow."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

from curricle.cluster.health import hub_token, version_string, witness
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.tune_process import RayDied, TuneProcess
from curricle.execution.dispatcher import Dispatcher
from curricle.execution.preflight import Preflight
from curricle.execution.progress import Progress
from curricle.execution.signals import Stop
from curricle.folder.lease import Lease
from curricle.folder.logs import PROGRESS, Log
from curricle.folder.records import Folder, Run
from curricle.folder.retention import prune, remove_orphans
from curricle.folder.status import statuses
from curricle.folder.transfer import import_results
from curricle.planning.halving import SuccessiveHalving
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage, build_stage_tree
from curricle.planning.trial import Trial
from curricle.redaction import redact
from curricle.scheduling.placement import assign
from curricle.scheduling.scheduler import Scheduler
from curricle.terminal.messages import counted, echo
from curricle.tracking.process import Tracking
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import write_json

RAY_RESTARTS = 2
TEND_SECONDS = 1.0
UNDER_WAY = "to run, in"
"""In the line that a run prints once every check has passed."""
EXPLANATIONS = {
    "time_limit": "The time limit is near.",
    "disk_full": "The disk is full. Make room, perhaps with `curricle clean`.",
    "lease_lost": "Another process has taken over the folder, or it was moved.",
    "stop": "Stopped by `curricle stop`.",
    "unfit_node": "A node that joined is not fit for the sweep: mend it or take it away.",
}


@dataclass(frozen=True)
class Options:
    cpus: int | None = None
    gpus: int | None = None
    gpu_memory: int = 0
    seconds: float | None = None
    halving: bool = True
    reuse: tuple[Folder, ...] = ()
    address: str | None = None


class Runner:
    def __init__(self, folder: Folder, sweep: Sweep, selected: Sequence[Trial], options: Options) -> None:
        self._folder, self._sweep, self._selected, self._options = folder, sweep, selected, options
        self._stop, self._rounds = (
            Stop(options.seconds),
            SuccessiveHalving(sweep, selected, folder.store, options.halving),
        )
        self._executor: TuneProcess | None = None
        if sweep.halving and folder.runs():  # a failed trial that is not tried again must not hold up its contest
            failed = {status.id for status in statuses(folder, sweep.trials) if status.state == "failed"}
            self._rounds.failed = failed - {trial.id for trial in selected}

    def run(self) -> str | None:
        """Gives the reason if it stopped before the end."""
        folder, number, quoted = self._folder, self._folder.next_run(), shlex.quote(str(self._folder.root))
        echo(f"{self._sweep.source.name}: {counted(len(self._selected), 'trial')}, in {folder.root}")
        with Lease(folder.root, "run", number) as self._lease, self._stop, ExitStack() as self._ray:
            remove_orphans(folder.store)
            if self._options.address:
                self._start_ray()
            for other in self._options.reuse:
                import_results(folder, other, self._sweep, self._selected)
            everything = len(self._selected) == len(self._sweep.trials)
            run = folder.begin(number, self._sweep, None if everything else [trial.id for trial in self._selected])
            with (
                closing(Log(run.path / PROGRESS)) as log,
                Progress(log.write) as progress,
                Tracking(folder.root, self._sweep.source.tracking_uri, progress.echo) as tracking,
            ):
                try:
                    reason = self._work(run, progress, tracking)
                except Exception as error:
                    log.write(redact(f"error: {error}"))
                    raise
                self._ray.close()
                if not self._lease.lost:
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

    def _ready(self, preflight: Preflight, fail: Callable[[dict[str, set[str]]], None]) -> Iterator[list[Stage]]:
        """Yields the stages of each round that has work left, without those of trials that fail their checks."""
        for goals in self._rounds:
            for name, decision in self._rounds.decisions.items():
                write_json(self._folder.root / "decisions" / f"{name}.json", decision)
            self._rounds.decisions.clear()
            stages = build_stage_tree(goals, self._folder.store)
            if stages and (faults := preflight.faults(stages)):
                fail(faults)
                sound = [goal for goal in goals if goal.spec.id not in self._rounds.failed]
                stages = build_stage_tree(sound, self._folder.store)
            if stages:
                yield stages

    def _work(self, run: Run, progress: Progress, tracking: Tracking) -> str | None:
        dispatcher = Dispatcher(self._folder, run, self._sweep, progress, self._stop)

        def fail(faults: dict[str, set[str]]) -> None:
            for error, trials in faults.items():
                progress.echo(f"{counted(len(trials), 'trial')} failed: {error}")
                dispatcher.fail(trials - dispatcher.failed, error)
            self._rounds.failed |= dispatcher.failed

        for ready in self._ready(Preflight(self._sweep, self._folder, progress.echo), fail):
            if not self._executor:
                self._start_ray()
            scheduler, unavailable = assign(self._folder, self._sweep, ready, self._cluster)
            fail(unavailable)
            if stages := [task.stage for task in scheduler.waiting]:
                steps = sum(stage.end - stage.start for stage in stages)
                progress.echo(f"{counted(steps, 'step')} {UNDER_WAY} {counted(len(stages), 'stage')}")
                progress.expect(len(stages))
            self._dispatch(dispatcher, scheduler, tracking, run)
            if scheduler.waiting:
                return self._stop.reason
            self._rounds.failed |= dispatcher.failed
        return None

    def _start_ray(self) -> None:
        options, source = self._options, self._sweep.source
        setup = ClusterSetup(NodeRequirements(version_string()), None, options.cpus, options.gpus)
        if options.address:
            paths = source.model_folders(trial.config["model"]["name"] for trial in self._selected)
            folders = tuple((path, None) for path in paths)
            needs = NodeRequirements(version_string(), self._ray.enter_context(witness(self._folder.root)), folders)
            setup = ClusterSetup(needs, options.address, secrets=hub_token())
        self._executor = self._ray.enter_context(TuneProcess(setup))
        found = self._executor.cluster()
        faults = [f.about(node.name) for node in found.nodes for f in node.findings if f.remedy]
        if options.address and faults:
            raise InputError("\n".join(faults[:5]) + f"\nand {len(faults) - 5} more" * (len(faults) > 5))
        # On a cluster, the limits say what it can grow to.
        cpus, gpus = options.cpus or found.cpus, found.gpus if options.gpus is None else options.gpus
        memory = found.memory * cpus // found.cpus if found.cpus else sys.maxsize
        self._cluster = replace(
            found, cpus=cpus, memory=memory, gpus=gpus, gpu_memory=options.gpu_memory or found.gpu_memory
        )

    def _dispatch(self, dispatcher: Dispatcher, scheduler: Scheduler, tracking: Tracking, run: Run) -> None:
        tended = 0.0

        def poll() -> None:
            nonlocal tended
            if time.monotonic() - tended > TEND_SECONDS:
                tended = time.monotonic()
                tracking.poll()
                if self._lease.lost:
                    self._stop.request("lease_lost")
                if run.asked_to_stop:
                    self._stop.request("stop")

        for restarts_left in reversed(range(RAY_RESTARTS + 1)):
            try:
                assert self._executor
                return dispatcher.dispatch(scheduler, self._executor, poll)
            except RayDied as error:
                self._ray.close()
                dispatcher.abandon(str(error))
                if self._stop.reason:
                    return
                if not restarts_left:
                    raise
                self._start_ray()

    def _tidy(self, run: Run, reason: str | None) -> None:
        remove_orphans(self._folder.store)
        prune(self._folder.store, self._folder.checkpoint_owners())
        with suppress(OSError):  # on a full disk; the lease's end says as much
            for trial in self._selected:
                if trial.id in self._rounds.halted:
                    run.write("halted", trial.id, self._rounds.halted[trial.id])
            run.end(reason or "finished")
