"""What the orchestrator writes in a sweep folder: sweeps, runs and their events. See docs/folder.md."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from curricle.folder.inputs import keep_all
from curricle.folder.replan import Replanner
from curricle.folder.schemas import EVENTS, HASH_NAME, FormatSchema, HeaderSchema, RunSchema, SweepSchema
from curricle.folder.spares import names_with_spares, read_with_spare, write_with_spare
from curricle.folder.versions import git_commit, package_versions
from curricle.planning.planner import Sweep
from curricle.planning.trial import Trial
from curricle.redaction import redact
from curricle.sweep.sweep_file import SweepFile
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.files.hub import PIN_SUFFIX
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import (
    Record,
    explain_s3_errors,
    follow_route,
    locate,
    names_in,
    names_like,
    read_json,
    relative,
    route_to,
    write_json,
)
from curricle_trainers.storage.layout import HEADER
from curricle_trainers.storage.store import Store

FORMAT = 1
"""The format of the folders that this release writes, and the newest that it reads."""
LITTER = {"lost+found", ".DS_Store"}
"""What systems put in a folder that its user takes for empty."""


def header_of(root: Path) -> Record | None:
    """Returns a sweep folder's header, or None for another folder.

    Every command reads this first, so it is where a store that cannot be reached is named.
    """
    with explain_s3_errors(root):
        header = read_json(root / HEADER, FormatSchema)
        if not header or header["format"] <= FORMAT:
            header = read_with_spare(root, HEADER, HeaderSchema)
        lost = header is None and names_like(root / layout.SWEEPS, HASH_NAME)
    if lost:
        raise InputError(
            f"{root / HEADER} is missing or damaged. Restore it, or write {json.dumps(new_header())} in it, "
            "after which MLflow takes the folder for a new one"
        )
    return header


def new_header() -> Record:
    """Returns the header of a new sweep folder."""
    return {"format": FORMAT, "id": uuid.uuid4().hex}


@dataclass(frozen=True)
class Run:
    """One `run`, `resume`, `extend` or `regrade` of a folder: its directory, and the record that it began with."""

    path: Path
    record: Record

    @property
    def number(self) -> int:
        """The run's number, counted from 1."""
        return int(self.path.name)

    @property
    def ended(self) -> bool:
        """Whether the run recorded its end. One that was killed did not."""
        return (self.path / layout.RUN_END).exists()

    @property
    def asked_to_stop(self) -> bool:
        """Whether `curricle stop` has asked the run to stop."""
        return (self.path / layout.STOP_REQUEST).exists()

    def ask_to_stop(self) -> None:
        """Leaves a request to stop, which the run's process finds when it next polls."""
        write_json(self.path / layout.STOP_REQUEST, {"time": time.time()})

    def note_time_left(self, seconds: float | None) -> None:
        """Replaces the run's estimate of its time left."""
        write_json(self.path / layout.TIME_LEFT, {"seconds": seconds})

    def time_left(self) -> float | None:
        """Returns the run's latest estimate of its seconds left, if it has one."""
        seconds = (read_json(self.path / layout.TIME_LEFT) or {}).get("seconds")
        return seconds if isinstance(seconds, float) and 0 <= seconds < 1e12 else None

    def write(self, kind: str, name: object, record: Record) -> None:
        """Records an event. `kind` is a key of `EVENTS`, and `name` is a job's number or a trial's id."""
        write_json(self.path / kind / f"{name}.json", {"time": time.time()} | record)

    def read(self, kind: str) -> dict[str, Record]:
        """Returns the run's events of one kind that can be read, by name."""
        pattern, schema = EVENTS.get(kind, (".+", None))
        names = names_like(self.path / kind, rf"{pattern}\.json")
        found = {name.removesuffix(".json"): read_json(self.path / kind / name, schema) for name in names}
        return {name: record for name, record in found.items() if record}

    def end(self, reason: str) -> None:
        """Records that the run has ended, and why."""
        write_json(self.path / layout.RUN_END, {"time": time.time(), "reason": reason})


class Folder:
    """An open sweep folder: the records of its sweeps and runs, and in `store` its results.

    What cannot be read in it is left out or refused, and never taken as a reason to delete.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = locate(root)
        self.store = Store(self.root)
        header = header_of(self.root)
        if header is None:
            raise InputError(f"{root} is not a sweep folder: it has no readable {HEADER}")
        if header["format"] > FORMAT:
            raise InputError(f"{root} has format {header['format']}, and this Curricle reads {FORMAT}: upgrade it")
        self.id: str = header["id"]
        self._sweeps: dict[str, Record] = {}
        self._trials: dict[str, list[Trial]] = {}
        self._warned: set[str] = set()

    @classmethod
    def create(cls, root: Path) -> Self:
        """Opens `root`, or starts a sweep folder there if it is new or empty."""
        if header_of(root) is None:
            if root.is_file() or set(names_in(root)) - {HEADER, *LITTER}:
                raise InputError(f"{root} holds other files; give --out a new or empty folder")
            # Keys that are limited to a prefix cannot ask whether the bucket exists, so writing is the test.
            with explain_s3_errors(root):
                write_with_spare(root, HEADER, new_header())
        return cls(root)

    def runs(self) -> list[Run]:
        """Returns the runs whose sweeps can be read, oldest first.

        A sweep whose runs are all lost has a stand-in with the number 0, so that its trials stay known.
        """
        runs = self._recorded_runs()
        unnamed = self._sweep_names() - {run.record["sweep"] for run in runs}
        stand_ins = sorted(map(self._stand_in, filter(self._load, unnamed)), key=lambda run: run.record["time"])
        return [*stand_ins, *(run for run in runs if self._load(run.record["sweep"]))]

    def next_run(self) -> int:
        """Returns the number that a new run would get."""
        return 1 + max(self._numbers(), default=0)

    def latest(self) -> Run:
        """Returns the latest run that can be read, and warns if a later one cannot."""
        runs = self.runs()
        if not runs:
            raise InputError(self.damage() or f"{self.root} holds no sweep yet; start one with `curricle run`")
        if later := self._began_after(runs[-1]):
            self._warn(
                f"the record of {later} or of its sweep is missing or damaged, so the trials are those of the sweep "
                f"{runs[-1].record['sweep']}, which may be an earlier one. `curricle run` records a sweep again"
            )
        return runs[-1]

    def sweep_of(self, run: Run) -> Record:
        """Returns the record of a run's sweep."""
        if not self._load(run.record["sweep"]):
            raise InputError(self.damage())
        return self._sweeps[run.record["sweep"]]

    def trials_of(self, run: Run) -> list[Trial]:
        """Returns the trials of a run's sweep."""
        self.sweep_of(run)
        return self._trials[run.record["sweep"]]

    def trials(self) -> list[Trial]:
        """Returns the trials of the latest run's sweep."""
        return self.trials_of(self.latest())

    def all_trials(self) -> dict[str, Trial]:
        """Returns the trials of every sweep in the folder by id, each as it was last planned."""
        return {trial.id: trial for run in self.runs() for trial in self.trials_of(run)}

    def checkpoint_owners(self) -> list[Trial] | None:
        """Returns every trial that may own a checkpoint, once for each history that it has had.

        Each is as last planned, but one that ever had `checkpoint.final: all` still has it: a sweep file that gains
        `weights` takes no optimiser from a finished trial. Returns None if a damaged record hides some, when nothing
        may be deleted.
        """
        if damage := self.damage():
            self._warn(f"all checkpoints are kept. {damage}")
            return None
        recorded = [trial for run in self.runs() for trial in self.trials_of(run)]
        whole = {trial.id for trial in recorded if trial.config["checkpoint"]["final"] == "all"}
        return [
            replace(t, config=t.config | {"checkpoint": t.config["checkpoint"] | {"final": "all"}})
            if t.id in whole
            else t
            for t in {(t.id, t.history): t for t in recorded}.values()
        ]

    def damage(self) -> str | None:
        """Returns a message on the first sweep whose record cannot be read, or None if all can."""
        runs = self._recorded_runs()
        for name in sorted(self._sweep_names() | {run.record["sweep"] for run in runs}):
            if not self._load(name):
                own = "".join(f" and {layout.RUNS}/{run.number}" for run in runs if run.record["sweep"] == name)
                return (
                    f"{layout.sweep_path(self.root, name)} is missing or damaged. `curricle run` of the same sweep "
                    f"restores it. To do without it, delete it{own}"
                )
        return None

    def begun(self) -> set[str]:
        """Returns the ids of the trials for which any job has started."""
        starts = (event for run in self._recorded_runs() for event in run.read(layout.STARTED).values())
        return {id for event in starts for id in event["trials"]}

    def source(self) -> SweepFile:
        """Returns the latest run's sweep file, set to read its data files and plugins from this folder's copies."""
        run = self.latest()
        if self._began_after(run) and (damage := self.damage()):  # going on with an earlier sweep is no remedy
            raise InputError(damage)
        record = self.sweep_of(run)
        # Only local models are read from there. It may have moved along with this folder, or stayed.
        directory = Path(run.record["directory"])
        moved = follow_route(run.record["relative_directory"], self.root)
        if moved and ((moved / record["file"]).is_file() or not directory.is_dir()):
            directory = moved
        copies = {written: self.root / path for written, path in record["files"].items()}
        return SweepFile(
            record["file"],
            directory,
            record["document"],
            tuple(record["overridden"]),
            copies,
            tuple(record["extensions"]),
        )

    def plan(self, sweep_file: SweepFile, share: bool) -> Sweep:
        """Returns the plan of a sweep that goes on from this folder. See `Replanner.plan`."""
        return self._replanner().plan(sweep_file, share)

    def from_copies(self, sweep: Sweep, share: bool) -> Sweep:
        """Returns a sweep planned again from this folder's copies of its files. See `Replanner.from_copies`."""
        return self._replanner().from_copies(sweep, share)

    def begin(self, number: int, sweep: Sweep, selected: list[str] | None) -> Run:
        """Records a new run and its sweep, and returns the run. `selected` are its trials' ids, or None for all."""
        sweep_file = sweep.source
        uri = sweep_file.tracking_uri
        record = {
            "file": Path(sweep_file.file).name,
            "document": sweep_file.document | {"tracking": {"uri": redact(uri)} if uri else {}},
            "overridden": sweep_file.overridden,
            "extensions": sweep_file.extensions,
            "files": keep_all(self.root, sweep),
            "trials": [trial.to_json() for trial in sweep.trials],
        }
        name = digest(record)
        headers = (self.root / HEADER, layout.spare_path(self.root, self.root / HEADER))
        if not all(read_json(path, HeaderSchema) for path in headers):
            write_with_spare(self.root, HEADER, {"format": FORMAT, "id": self.id})
        if not self._load(name):
            write_json(layout.sweep_path(self.root, name), record)
        run = Run(
            layout.run_path(self.root, number),
            {
                "time": time.time(),
                "sweep": name,
                "selected": selected,
                "directory": str(sweep_file.directory),
                "relative_directory": route_to(sweep_file.directory, self.root),
                "versions": package_versions(),
                "git_commit": sweep_file.commit or git_commit(sweep_file.directory),
            },
        )
        write_with_spare(self.root, relative(run.path / layout.RUN_RECORD, self.root), run.record)
        return run

    def _replanner(self) -> Replanner:
        runs = self.runs()
        extensions = self.sweep_of(runs[-1])["extensions"] if runs else ()
        started = self.begun()
        evaluated = self.store.evaluation_keys()
        stepped = self.store.steps_with_metrics()

        def has_begun(trial: Trial) -> bool:
            # The events may have been deleted with the logs, so results count too, where they are the trial's own.
            trained_alone = not trial.shared and any(trial.history.stored_steps(stepped))
            return trial.id in started or trial.history.final in evaluated or trained_alone

        begun = {id: trial for id, trial in self.all_trials().items() if has_begun(trial)}
        files = (item for run in runs for item in self.sweep_of(run)["files"].items())
        pins = {written: self.root / path for written, path in files if path.endswith(PIN_SUFFIX)}
        return Replanner(self.root, tuple(extensions), begun, pins)

    def _numbers(self) -> list[int]:
        return sorted(map(int, names_with_spares(self.root, layout.RUNS, layout.NUMBER_PATTERN)))

    def _recorded_runs(self) -> list[Run]:
        """Returns the runs that have a record. A spare does not bring back a run whose sweep is gone as well."""
        runs = []
        for number in self._numbers():
            path = layout.run_path(self.root, number) / layout.RUN_RECORD
            record = read_json(path, RunSchema)
            if record is None:
                spare = read_json(layout.spare_path(self.root, path), RunSchema)
                record = spare if spare and self._load(spare["sweep"]) else None
            if record:
                runs.append(Run(path.parent, record))
        return runs

    def _began_after(self, run: Run) -> Path | None:
        """Returns the folder of a later run that got under way, if there is one."""
        later = (layout.run_path(self.root, number) for number in self._numbers() if number > run.number)
        paths = [path for path in later if {layout.RUN_END, layout.PROGRESS_LOG} & set(names_in(path))]
        # Such a run may just have begun, since `run` was read.
        return paths[-1] if paths and self.runs()[-1].number == run.number else None

    def _sweep_names(self) -> set[str]:
        return {name.removesuffix(".json") for name in names_like(self.root / layout.SWEEPS, HASH_NAME)}

    def _load(self, name: str) -> bool:
        """Reads a sweep's record, once, and returns whether it is whole."""
        if name not in self._sweeps and (record := read_json(layout.sweep_path(self.root, name), SweepSchema)):
            with suppress(LookupError, TypeError, ValueError):
                self._trials[name] = [Trial.from_json(trial) for trial in record["trials"]]
                self._sweeps[name] = record
        return name in self._sweeps

    def _stand_in(self, sweep: str) -> Run:
        """Returns a run for a sweep that has none. Its file is looked for beside this folder, and else here."""
        written = layout.sweep_path(self.root, sweep).stat().st_mtime
        places = {"directory": str(Path.cwd()), "relative_directory": ".."}
        return Run(
            layout.run_path(self.root, 0), {"time": written, "sweep": sweep, "selected": [], "versions": {}} | places
        )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            echo(f"warning: {message}")
