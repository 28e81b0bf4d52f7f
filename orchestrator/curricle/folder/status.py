"""Where each trial stands, worked out from the folder alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from curricle.folder.lease import holder
from curricle.folder.records import Folder
from curricle.planning.trial import Trial
from curricle_trainers.storage import layout
from curricle_trainers.storage.alarms import alarms, metrics_by_step
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.store import Store

State = Literal["pending", "running", "done", "failed", "stopped"]


@dataclass(frozen=True)
class TrialStatus:
    """Where one trial stands.

    Attributes:
        id: The trial's id.
        name: Its name, which shows its place in the grid.
        state: `pending`, `running`, `done`, `failed`, or `stopped`: interrupted, or halted by successive halving.
        step: The last step that it has trained.
        steps: The steps that it trains in all.
        error: Why it failed or was halted, or None.
        log: The path of the log of the process that failed, or None.
        warnings: The alarms that its latest steps raise, such as "no gradient: ...", each with its remedy.
        seconds_left: While it waits or runs, an estimate of the time until the whole run ends, or None.
        reward: The mean reward of its last step, or None.
        accuracy: That of its latest evaluation: `in_dist`, `ood` and each benchmark. Only `status` fills it in.
    """

    id: str
    name: str
    state: State
    step: int
    steps: int
    error: str | None = None
    log: str | None = None
    warnings: list[str] = field(default_factory=list, hash=False)
    seconds_left: float | None = field(default=None, compare=False)
    reward: float | None = field(default=None, compare=False)
    accuracy: dict[str, float] = field(default_factory=dict, compare=False)


def is_done(store: Store, trial: Trial) -> bool:
    """Returns whether a trial has its final checkpoint, and its evaluations before and after training."""
    history = trial.history
    trained = not trial.steps or store.checkpoint(history.final) is not None
    states = (history.final, history.origin)
    return trained and all(
        store.evaluation(state, s.key) for state in states for s in trial.eval_sets if s.kind != "validation"
    )


def statuses(folder: Folder, trials: Sequence[Trial]) -> list[TrialStatus]:
    """Returns the status of each of `trials`, in their order."""
    live = holder(folder.root)
    begun = folder.begun()
    running: set[str] = set()
    queued: set[str] = set()
    failures: dict[str, Record] = {}
    time_left = None
    for run in folder.runs():
        selected = {trial.id for trial in trials} if run.record["selected"] is None else set(run.record["selected"])
        failures = (
            {id: failure for id, failure in failures.items() if id not in selected}
            | run.read(layout.FAILED)
            | run.read(layout.HALTED)
        )
        if live and live["run"] == run.number and not run.ended:
            queued, time_left = selected, run.time_left()
            started, ended = run.read(layout.STARTED), run.read(layout.ENDED)
            running = {id for name, event in started.items() if name not in ended for id in event["trials"]}

    stepped = folder.store.steps_with_metrics()
    found = []
    for trial in trials:
        state: State = "stopped" if trial.id in begun and trial.id not in queued else "pending"
        failure = None
        if is_done(folder.store, trial):
            state = "done"
        elif trial.id in failures:
            failure = failures[trial.id]
            state = "stopped" if "decision" in failure else "failed"
        elif trial.id in running:
            state = "running"
        step = trial.steps if state == "done" else max(trial.history.stored_steps(stepped), default=0)
        log = str(folder.root / failure["log"]) if failure and failure.get("log") else None
        error = failure["error"] if failure else None
        metrics = metrics_by_step(folder.store, trial.history.state)
        left = time_left if trial.id in queued and state in ("pending", "running") else None
        live_figures = alarms(metrics, step), left, metrics(step).get("reward") if step else None
        found.append(TrialStatus(trial.id, trial.name, state, step, trial.steps, error, log, *live_figures))
    return found
