"""Planning, running and resuming a sweep."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from curricle.api.summary import print_summary
from curricle.execution.options import RunOptions
from curricle.execution.runner import Runner
from curricle.execution.signals import EXIT_STATUS
from curricle.folder.diff import classify_trials, superseded
from curricle.folder.pins import check_pins
from curricle.folder.records import Folder, header_of
from curricle.folder.status import TrialStatus, statuses
from curricle.jobs.submissions import forget
from curricle.planning import show_prompt as prompts
from curricle.planning.halving import SuccessiveHalving
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.smoke import smoke_test
from curricle.planning.stages import Target, build_stage_tree
from curricle.planning.trial import Trial, select
from curricle.scheduling.forecast import forecast
from curricle.sweep.sweep_file import SweepFile, SweepSource
from curricle.terminal.messages import counted, echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage.files import locate


@dataclass(frozen=True)
class PlannedTrial:
    """One trial of a `Plan`."""

    id: str
    """A hash of the settings that decide its weights."""
    name: str
    """A label made of the settings that tell it from the sweep's other trials."""
    config: dict[str, Any] = field(repr=False)
    """All its settings, with defaults filled in."""
    steps: int
    """Its training steps, with those of its warm start."""
    work: str
    """What the folder needs of it: new, unfinished, evaluation only, reused, or halted by successive halving."""


@dataclass(frozen=True)
class Plan:
    """What running a sweep would do, as `plan` returns it."""

    name: str
    """The sweep's name."""
    trials: list[PlannedTrial]
    """The selected trials."""
    steps_total: int
    """The sum of their steps."""
    steps_to_run: int
    """The steps left to train, counting shared ones once and leaving out those that the folder has."""
    superseded: list[dict[str, Any]]
    """The folder's trials that this sweep leaves out: `id`, `name`, and the settings that `changed`."""
    forecast: dict[str, Any] | None
    """With `gpus`: `hours` and `gpu_hours`, their ranges and `assumptions`; `disk_gb`, `peak_disk_gb` and `gpu_use`;
    the size, hours, start and end of each of the `jobs`; and the same summed up by their `kinds`.
    """
    plugins: list[str] = field(repr=False)
    """The paths of the sweep's plugin files."""
    paths: dict[str, str] = field(repr=False)
    """Where its local files and models are, by path as written."""
    data: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """How each of the user's data sets was read: its `path` and `shape`, its `rows` and `distinct` problems by level,
    the columns `used` and `ignored`, the `grader` and `why`, and any `notes` and `warnings`.
    """
    warnings: list[str] = field(default_factory=list, repr=False)
    """What may be a mistake in the sweep or its data. Each is also printed on standard error."""


@dataclass(frozen=True)
class Result:
    """How a run ended, as `run`, `resume` and `extend` return it."""

    folder: Path
    """The sweep folder."""
    trials: list[TrialStatus]
    """The status of each selected trial."""
    stopped: str | None
    """Why it ended early: a signal's name, `stop`, `time_limit`, `disk_full`, `lease_lost` or `unfit_node`."""

    @property
    def exit_status(self) -> int:
        """The command's exit status: 0, 1 if a trial failed, or that of the reason why it stopped."""
        return EXIT_STATUS[self.stopped] if self.stopped else int(any(t.state == "failed" for t in self.trials))

    def print_summary(self) -> None:
        """Prints the table of accuracies with which `curricle run` ends."""
        print_summary(self.folder, [trial.id for trial in self.trials])


def plan(
    sweep: SweepSource,
    overrides: Sequence[str] = (),
    *,
    where: Sequence[str] = (),
    share: bool = True,
    out: str | Path | None = None,
    gpus: str | None = None,
) -> Plan:
    """Checks a sweep, and returns what running it would do. It starts nothing.

    Args:
        sweep: A YAML file, the name of a ready sweep, or a dict with the keys of a file.
        overrides: Changes to the file, such as `base.train.lr=3e-6`.
        where: Clauses such as `seed=0`, which select the trials that match all of them.
        share: Whether the steps that trials have in common run once.
        out: A sweep folder whose results count as done, and whose measured speeds a forecast uses.
        gpus: GPUs such as `8x80GB` or `2x8x80GB` (nodes x GPUs x memory), for which to forecast hours, jobs and disk.
    """
    folder = existing(out)
    if out and not folder:
        echo(f"warning: {out} is not a sweep folder yet, so every trial is new")
    made = _make(SweepFile.read(sweep, overrides), share, folder)
    trials = select(made.trials, where)
    halted: dict[str, Any] = {}
    if folder:  # its results may already settle some decisions
        rounds = SuccessiveHalving(made, trials, folder.store)
        for _ in rounds:  # each round's decisions are made as it is reached
            pass
        halted = {id: reason for id, reason in rounds.halted.items() if reason["decision"]}
    targets = [Target.whole(made.specs[trial.id]) for trial in trials if trial.id not in halted]
    stages = build_stage_tree(targets, folder.store if folder else None)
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
        forecast=forecast(made, stages, gpus, folder) if gpus else None,
        plugins=list(made.plugins),
        paths={written: str(path) for written, path in made.files.items()} | models,
        data=[asdict(reading) for reading in made.readings],
        warnings=list(made.warnings),
    )


def show_prompt(sweep: SweepSource, overrides: Sequence[str] = (), *, where: Sequence[str] = ()) -> str:
    """Returns the first selected trial's first training prompt as its model would see it, with any SFT target.

    The arguments are those of `plan`. This loads the model's tokenizer.
    """
    made = make_sweep(SweepFile.read(sweep, overrides))
    return prompts.show_prompt(made, select(made.trials, where)[0])


def run(
    sweep: SweepSource,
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
    smoke: bool = False,
) -> Result:
    """Runs what a folder lacks of a sweep, and returns how that ended. A failed trial raises nothing.

    `sweep`, `overrides`, `where` and `share` are those of `plan`.

    Args:
        out: The sweep folder, as a path or an s3:// URI. The default is runs/<the sweep file's name>.
        reuse: Other sweep folders, whose matching results are copied in.
        halving: Whether to follow the sweep's successive halving.
        time_limit: A duration such as `4h`, before whose end the run saves and stops.
        cpus: The cores to use, or that a cluster grows to. The default is all.
        gpus: The GPUs to use, or that a cluster grows to, such as `2` or `8x80GB`.
        address: A running Ray to attach to from one of its nodes: the head's HOST:PORT, or `auto`.
        smoke: Whether only to try the sweep: a trial of each kind, for two short steps, in the folder `<out>-smoke`.
    """
    source = SweepFile.read(sweep, overrides)
    options = RunOptions(time_limit, cpus, gpus, address, halving)
    out = out or Path("runs") / (Path(source.name).name if isinstance(sweep, Mapping) else Path(sweep).stem)
    if smoke:
        return run_sweep_file(shrink(source, where), smoke_folder(out), (), share, options)
    return run_sweep_file(source, out, where, share, options, reuse)


def shrink(source: SweepFile, where: Sequence[str]) -> SweepFile:
    """Checks a sweep at its full size, and returns its smoke test."""
    made = _make(source, True, None)
    trials = select(made.trials, where)
    small = smoke_test(made, trials)
    echo(f"Trying {len(small.document['grid']['label'])} of {counted(len(trials), 'trial')}, made small.")
    return small


def smoke_folder(out: str | Path) -> Path:
    """Returns the folder of a sweep's smoke test, which lies beside the sweep's own."""
    return locate(f"{str(locate(out)).rstrip('/')}-smoke")


def run_sweep_file(
    source: SweepFile,
    out: str | Path,
    where: Sequence[str],
    share: bool,
    options: RunOptions,
    reuse: Sequence[str | Path] = (),
    on_start: Callable[[], None] | None = None,
) -> Result:
    """Does the work of `run`, also for a sweep that was sent to this machine. `on_start` is the runner's."""
    root = locate(out)
    others = [Folder(other) for other in reuse]
    made = _make(source, share, existing(root))
    select(made.trials, where)  # a bad `where` must leave no folder behind
    folder = Folder.create(root)
    if made.files:
        made = folder.from_copies(made, share)
    trials = select(made.trials, where)
    if left_out := superseded(made.trials, folder):
        echo(f"{len(left_out)} trials of the folder are superseded. Their results stay there, outside its tables.")
    return _run(folder, made, trials, options, others, on_start)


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
    """Continues a folder's sweep from this process, and returns how that ended. `resubmit` does so on a cluster.

    `overrides` may add trials or change how they run, but not replace any. The other arguments are those of `run`.
    """
    return resume_folder(Folder(folder), overrides, where, RunOptions(time_limit, cpus, gpus, address, halving))


def resume_folder(
    folder: Folder,
    overrides: Sequence[str],
    where: Sequence[str],
    options: RunOptions,
    on_start: Callable[[], None] | None = None,
) -> Result:
    """Does the work of `resume`, also for a request that was sent to this machine. `on_start` is the runner's."""
    made = _continued(folder, folder.source().overriding(overrides))
    return _run(folder, made, select(made.trials, where), options, on_start=on_start)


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
    """Trains a folder's trials longer, and returns how that ended. Each becomes a new trial beside its original.

    `steps` is the new total. `lr` is the constant rate of the new steps: by default the trial's own, if that is
    constant. The other arguments are those of `run`.
    """
    opened = Folder(folder)
    options = RunOptions(time_limit, cpus, gpus, address, halving=False)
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
    """Returns the sweep folder at `out`, or None if there is none yet."""
    return Folder(out) if out and header_of(locate(out)) else None


def _make(source: SweepFile, share: bool, folder: Folder | None) -> Sweep:
    made = folder.plan(source, share) if folder else make_sweep(source, share)
    for warning in () if source.derived else made.warnings:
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


def _run(
    folder: Folder,
    sweep: Sweep,
    trials: list[Trial],
    options: RunOptions,
    reuse: Sequence[Folder] = (),
    on_start: Callable[[], None] | None = None,
) -> Result:
    if not options.address:
        forget(folder.root)
    stopped = Runner(Folder(locate(folder.root, patient=True)), sweep, trials, options, reuse, on_start).run()
    return Result(folder.root, statuses(folder, trials), stopped)
