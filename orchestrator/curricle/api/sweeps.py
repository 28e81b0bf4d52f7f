"""Planning, running and resuming a sweep."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from curricle.execution.runner import Options, Runner
from curricle.execution.signals import EXIT_STATUS
from curricle.folder.diff import classify_trials, superseded
from curricle.folder.pins import check_pins
from curricle.folder.records import Folder, header_of
from curricle.folder.status import TrialStatus, statuses
from curricle.jobs.submissions import forget
from curricle.planning.halving import SuccessiveHalving
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.stages import Target, build_stage_tree
from curricle.planning.trial import Trial, select
from curricle.scheduling.forecast import forecast
from curricle.scheduling.sizing import parse_gpus
from curricle.sweep.sweep_file import SweepFile
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.settings import seconds
from curricle_trainers.storage.files import locate


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    name: str
    config: dict[str, Any]
    steps: int
    """With those of its warm start."""
    work: str
    """What the folder needs of it: new, unfinished, evaluation only, reused, or halted by successive halving."""


@dataclass(frozen=True)
class Plan:
    name: str
    trials: list[PlannedTrial]
    steps_total: int
    steps_to_run: int
    """Counting shared steps once, and leaving out those that the folder has."""
    superseded: list[dict[str, Any]]
    """The folder's trials that this sweep leaves out: `id`, `name`, and the settings that `changed`."""
    forecast: dict[str, Any] | None
    plugins: list[str] = field(repr=False)
    paths: dict[str, str] = field(repr=False)
    """Where its local files and models are, by path as written."""


@dataclass(frozen=True)
class Result:
    folder: Path
    trials: list[TrialStatus]
    stopped: str | None
    """Why it ended early: a signal's name, `stop`, `time_limit`, `disk_full`, `lease_lost` or `unfit_node`."""

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.stopped] if self.stopped else int(any(t.state == "failed" for t in self.trials))


def plan(
    sweep: str | Path,
    overrides: Sequence[str] = (),
    *,
    where: Sequence[str] = (),
    share: bool = True,
    out: str | Path | None = None,
    gpus: str | None = None,
) -> Plan:
    """Checks a sweep and says what running it would do: in the folder `out`, and on `gpus` such as 8x80GB."""
    folder = existing(out)
    if out and not folder:
        echo(f"warning: {out} is not a sweep folder yet, so every trial is new")
    made = _make(SweepFile.read(sweep, overrides), share, folder)
    trials = select(made.trials, where)
    halted: dict[str, Any] = {}
    if folder:  # of the decisions that its results already settle
        rounds = SuccessiveHalving(made, trials, folder.store)
        deque(rounds, maxlen=0)
        halted = {id: reason for id, reason in rounds.halted.items() if reason["decision"]}
    goals = [Target.whole(made.specs[trial.id]) for trial in trials if trial.id not in halted]
    stages = build_stage_tree(goals, folder.store if folder else None)
    work = classify_trials(trials, stages, folder) | dict.fromkeys(halted, "halted")
    planned = [
        PlannedTrial(t.id, t.name, t.config, t.steps + (t.warm_history.steps if t.warm_history else 0), work[t.id])
        for t in trials
    ]
    models = {name: made.source.model_path(name) for name in {t.config["model"]["name"] for t in trials}}
    for name, path in models.items():
        if name.startswith((".", "/", "~")) and not Path(path).is_dir():
            echo(f"warning: model {name}: there is no such folder, so its trials would fail")
    return Plan(
        name=made.source.name,
        trials=planned,
        steps_total=sum(trial.steps for trial in planned),
        steps_to_run=sum(stage.end - stage.start for stage in stages),
        superseded=superseded(made.trials, folder),
        forecast=forecast(made, stages, gpus) if gpus else None,
        plugins=list(made.plugins),
        paths={written: str(path) for written, path in made.files.items()} | models,
    )


def run(
    sweep: str | Path,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    where: Sequence[str] = (),
    share: bool = True,
    reuse: Sequence[str | Path] = (),
    halving: bool = True,
    time_limit: str | None = None,
    cpus: int | None = None,
    gpus: str | None = None,
    address: str | None = None,
) -> Result:
    """Runs what the folder `out` lacks. By default that is runs/<the sweep file's name>.

    `address` attaches to a running Ray cluster from one of its nodes: the head's HOST:PORT, or auto.
    """
    options = {"halving": halving, "time_limit": time_limit, "cpus": cpus, "gpus": gpus, "address": address}
    source, root = SweepFile.read(sweep, overrides), out or Path("runs") / Path(sweep).stem
    return run_source(source, root, where, share, reuse=reuse, **options)


def run_source(source: SweepFile, out: str | Path, where: Sequence[str], share: bool, **limits: Any) -> Result:
    root, options = locate(out), options_of(**limits)
    made = _make(source, share, existing(root))
    select(made.trials, where)
    folder = Folder.create(root)
    if made.files:
        made = folder.from_copies(made, share)
    trials = select(made.trials, where)
    if left_out := superseded(made.trials, folder):
        echo(f"{len(left_out)} trials of the folder are superseded. Their results stay there, outside its tables.")
    return _run(folder, made, trials, options)


def resume(
    folder: str | Path,
    overrides: Sequence[str] = (),
    *,
    where: Sequence[str] = (),
    halving: bool = True,
    time_limit: str | None = None,
    cpus: int | None = None,
    gpus: str | None = None,
    address: str | None = None,
) -> Result:
    """Continues a folder's sweep. Overrides may add trials or change how they run, but not replace any."""
    opened, options = Folder(folder), options_of(cpus, gpus, time_limit, halving, address)
    made = _continued(opened, opened.source().overriding(overrides))
    return _run(opened, made, select(made.trials, where), options)


def extend(
    folder: str | Path,
    steps: int,
    *,
    lr: float | None = None,
    where: Sequence[str] = (),
    time_limit: str | None = None,
    cpus: int | None = None,
    gpus: str | None = None,
    address: str | None = None,
) -> Result:
    """Trains trials on to `steps` in all, at the constant rate `lr`. Each becomes a new trial beside its original."""
    opened, options = Folder(folder), options_of(cpus, gpus, time_limit, False, address)
    added = _extensions(select(opened.trials(), where), steps, lr)
    source = opened.source()
    source = replace(source, extensions=(*source.extensions, *(e for e in added if e not in source.extensions)))
    made = _continued(opened, source)
    longer = {made.extended[extension["trial"], steps, extension["lr"]] for extension in added}
    return _run(opened, made, [trial for trial in made.trials if trial.id in longer], options)


def _extensions(trials: list[Trial], steps: int, lr: float | None) -> list[dict[str, Any]]:
    shorter = [trial for trial in trials if 0 < trial.steps < steps]
    if not shorter:
        raise InputError(f"--steps is the new total, and none of these trials trains for fewer than {steps}")
    if lr is not None and not 0 < lr < math.inf:
        raise InputError("--lr: expected a number above 0")
    # A trial that has been extended goes on from its longest form.
    longest = {digest(trial.config | {"extend": []}): trial for trial in sorted(shorter, key=lambda t: t.steps)}
    found = []
    for trial in longest.values():
        train, earlier = trial.config["train"], trial.config["extend"]
        if not (lr or earlier or train["schedule"] == "constant"):
            raise InputError(f"{trial.name}: its learning rate has decayed, so state the new steps' with --lr")
        found.append({"trial": trial.id, "steps": steps, "lr": lr or (earlier[-1] if earlier else train)["lr"]})
    return found


def existing(out: str | Path | None) -> Folder | None:
    return Folder(out) if out and header_of(locate(out)) else None


def _make(source: SweepFile, share: bool, folder: Folder | None) -> Sweep:
    made = folder.plan(source, share) if folder else make_sweep(source, share)
    for warning in made.warnings:
        echo(f"warning: {source.file}: {warning}")
    if folder:
        check_pins(folder, made)
    return made


def _continued(folder: Folder, source: SweepFile) -> Sweep:
    share = all(trial.shared for trial in folder.trials())
    made = _make(source, share, folder)
    if lost := superseded(made.trials, folder):
        raise InputError(
            f"going on would replace {len(lost)} trials, such as {lost[0]['name']}, since "
            f"{', '.join(lost[0]['changed'])} changed. "
            "Pick trials with --where, or change the sweep with `curricle run`"
        )
    return folder.from_copies(made, share) if made.files.keys() - source.copies.keys() else made


def options_of(
    cpus: int | None,
    gpus: str | None,
    time_limit: str | None,
    halving: bool,
    address: str | None = None,
    reuse: Sequence[str | Path] = (),
) -> Options:
    if cpus is not None and cpus < 1:
        raise InputError("--cpus: expected 1 or more")
    try:
        limit = seconds(time_limit) if time_limit else None
    except ValueError as error:
        raise InputError(f"--time-limit {time_limit}: {error}") from None
    count, memory = parse_gpus(gpus) if gpus else (None, 0)
    return Options(cpus, count, memory, limit, halving, tuple(Folder(other) for other in reuse), address)


def _run(folder: Folder, sweep: Sweep, trials: list[Trial], options: Options) -> Result:
    if not options.address:
        forget(folder.root)
    stopped = Runner(Folder(locate(folder.root, patient=True)), sweep, trials, options).run()
    return Result(folder.root, statuses(folder, trials), stopped)
