"""What the orchestrator writes in a sweep folder: sweeps, runs and their events. See docs/folder.md."""

import json
import os
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Self

from curricle.folder.inputs import keep, matches_copy
from curricle.folder.schemas import EVENTS, HASH_NAME, NUMBER, FormatSchema, HeaderSchema, RunSchema, SweepSchema
from curricle.folder.spares import SPARE, names_with_spares, read_with_spare, write_with_spare
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.trial import Trial
from curricle.redaction import redact
from curricle.sweep.sweep_file import SweepFile
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage.files import Record, is_remote, locate, names_in, names_like, read_json, write_json
from curricle_trainers.storage.store import Store

FORMAT = 1
HEADER = "curricle.json"
PACKAGES = ("curricle", "torch", "transformers", "peft", "vllm", "ray", "mlflow", "math-verify")
LITTER = {"lost+found", ".DS_Store"}
"""What systems put in a folder that its user takes for empty."""


def header_of(root: Path) -> Record | None:
    """Returns a sweep folder's header, or None for another folder.

    Every command reads this first, so it is where a store that cannot be reached is named.
    """
    try:
        header = read_json(root / HEADER, FormatSchema)
        if not header or header["format"] <= FORMAT:
            header = read_with_spare(root, HEADER, HeaderSchema)
        lost = header is None and names_like(root / "sweeps", HASH_NAME)
    except Exception as error:
        if not is_remote(root):
            raise
        raise InputError(f"{root}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials") from None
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
    """One `run` or `resume`."""

    path: Path
    record: Record

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def ended(self) -> bool:
        return (self.path / "end.json").exists()

    @property
    def asked_to_stop(self) -> bool:
        return (self.path / "stop.json").exists()

    def ask_to_stop(self) -> None:
        write_json(self.path / "stop.json", {"time": time.time()})

    def write(self, kind: str, name: object, record: Record) -> None:
        write_json(self.path / kind / f"{name}.json", {"time": time.time()} | record)

    def read(self, kind: str) -> dict[str, Record]:
        """Returns the run's events of one kind that can be read, by name."""
        pattern, schema = EVENTS.get(kind, (".+", None))
        names = names_like(self.path / kind, rf"{pattern}\.json")
        found = {name.removesuffix(".json"): read_json(self.path / kind / name, schema) for name in names}
        return {name: record for name, record in found.items() if record}

    def end(self, reason: str) -> None:
        write_json(self.path / "end.json", {"time": time.time(), "reason": reason})


class Folder:
    """A sweep folder. What cannot be read in it is left out or refused, and never taken as a reason to delete."""

    def __init__(self, root: str | Path) -> None:
        self.root = locate(root)
        self.store, header = Store(self.root), header_of(self.root)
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
            try:
                write_with_spare(root, HEADER, new_header())
            except OSError as error:
                # Keys that are limited to a prefix cannot ask whether the bucket exists, so writing is the test.
                if not is_remote(root):
                    raise
                cause = f"there is no bucket {root.drive}" if isinstance(error, FileNotFoundError) else error
                raise InputError(f"{root}: {cause}") from None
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
        """Those of the latest run's sweep."""
        return self.trials_of(self.latest())

    def all_trials(self) -> dict[str, Trial]:
        """With those that later sweeps left out, each as last planned."""
        return {trial.id: trial for run in self.runs() for trial in self.trials_of(run)}

    def checkpoint_owners(self) -> list[Trial] | None:
        """Returns every trial that may own a checkpoint, once for each history that it has had.

        Returns None if a damaged record hides some, when nothing may be deleted.
        """
        if damage := self.damage():
            self._warn(f"all checkpoints are kept. {damage}")
            return None
        return list({(t.id, t.history): t for run in self.runs() for t in self.trials_of(run)}.values())

    def damage(self) -> str | None:
        """Returns a message on the first sweep whose record cannot be read, or None if all can."""
        runs = self._recorded_runs()
        for name in sorted(self._sweep_names() | {run.record["sweep"] for run in runs}):
            if not self._load(name):
                own = "".join(f" and runs/{run.number}" for run in runs if run.record["sweep"] == name)
                return (
                    f"{self.root}/sweeps/{name}.json is missing or damaged. `curricle run` of the same sweep restores "
                    f"it. To do without it, delete it{own}"
                )
        return None

    def begun(self) -> set[str]:
        """The trials for which any job has started."""
        return {id for run in self._recorded_runs() for event in run.read("started").values() for id in event["trials"]}

    def source(self) -> SweepFile:
        """The latest sweep, reading its files from this folder's copies."""
        run = self.latest()
        if self._began_after(run) and (damage := self.damage()):  # going on with an earlier sweep is no remedy
            raise InputError(damage)
        record = self.sweep_of(run)
        # Only local models are read from there. It may have moved along with this folder, or stayed.
        directory = Path(run.record["directory"])
        if run.record["relative_directory"] and not is_remote(self.root):
            moved = (self.root / run.record["relative_directory"]).resolve()
            if (moved / record["file"]).is_file() or not directory.is_dir():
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

    def plan(self, source: SweepFile, share: bool) -> Sweep:
        """With this folder's extensions. A trial that it has begun goes on sharing its states, or not, as before."""
        damaged = [written for written, copy in source.copies.items() if not matches_copy(self.root, copy, copy)]
        for written in damaged:
            if not matches_copy(self.root, source.copies[written], (source.directory / written).expanduser()):
                raise InputError(
                    f"{source.copies[written]} is missing or damaged, and {written} no longer has its content. "
                    "Restore either one"
                )
        whole = {written: copy for written, copy in source.copies.items() if written not in damaged}
        sweep = self._plan(replace(source, copies=whole), share)
        return self.from_copies(sweep, share) if damaged else sweep

    def _plan(self, source: SweepFile, share: bool) -> Sweep:
        if not source.extensions and (runs := self.runs()):
            source = replace(source, extensions=tuple(self.sweep_of(runs[-1])["extensions"]))
        begun, evaluated, stepped = self.begun(), self.store.evaluation_keys(), self.store.steps_with_metrics()

        def has_begun(trial: Trial) -> bool:
            # The events may have been deleted with the logs, so results count too, where they are the trial's own.
            trained_alone = not trial.shared and any(trial.history.stored_steps(stepped))
            return trial.id in begun or trial.history.final in evaluated or trained_alone

        return make_sweep(source, share, {id: trial for id, trial in self.all_trials().items() if has_begun(trial)})

    def from_copies(self, sweep: Sweep, share: bool) -> Sweep:
        """The sweep planned from copies of its files here, so that editing the originals cannot reach a run."""
        copies = {written: self.root / path for written, path in self._keep(sweep).items()}
        return self._plan(replace(sweep.source, copies=copies), share)

    def begin(self, number: int, sweep: Sweep, selected: list[str] | None) -> Run:
        source, uri = sweep.source, sweep.source.tracking_uri
        record = {
            "file": Path(source.file).name,
            "document": source.document | {"tracking": {"uri": redact(uri)} if uri else {}},
            "overridden": source.overridden,
            "extensions": source.extensions,
            "files": self._keep(sweep),
            "trials": [trial.to_json() for trial in sweep.trials],
        }
        name = digest(record)
        header = {"format": FORMAT, "id": self.id}
        if not all(read_json(path / HEADER, HeaderSchema) for path in (self.root, self.root / SPARE)):
            write_with_spare(self.root, HEADER, header)
        if not self._load(name):
            write_json(self.root / "sweeps" / f"{name}.json", record)
        run = Run(
            self.root / "runs" / str(number),
            {
                "time": time.time(),
                "sweep": name,
                "selected": selected,
                "directory": str(source.directory),
                "relative_directory": None
                if is_remote(self.root)
                else os.path.relpath(source.directory, self.root.resolve()),
                "versions": _versions(),
                "git_commit": source.commit or git_commit(source.directory),
            },
        )
        write_with_spare(self.root, f"runs/{number}/run.json", run.record)
        return run

    def _numbers(self) -> list[int]:
        return sorted(map(int, names_with_spares(self.root, "runs", NUMBER)))

    def _recorded_runs(self) -> list[Run]:
        """Returns the runs that have a record. A spare does not bring back a run whose sweep is gone as well."""
        runs = []
        for number in self._numbers():
            name = f"runs/{number}/run.json"
            record = read_json(self.root / name, RunSchema)
            if record is None:
                spare = read_json(self.root / SPARE / name, RunSchema)
                record = spare if spare and self._load(spare["sweep"]) else None
            if record:
                runs.append(Run(self.root / "runs" / str(number), record))
        return runs

    def _began_after(self, run: Run) -> Path | None:
        """Returns the folder of a later run that got under way, if there is one."""
        later = (self.root / "runs" / str(number) for number in self._numbers() if number > run.number)
        paths = [path for path in later if {"end.json", "progress.log"} & set(names_in(path))]
        # Such a run may just have begun, since `run` was read.
        return paths[-1] if paths and self.runs()[-1].number == run.number else None

    def _sweep_names(self) -> set[str]:
        return {name.removesuffix(".json") for name in names_like(self.root / "sweeps", HASH_NAME)}

    def _load(self, name: str) -> bool:
        """Reads a sweep's record, once, and returns whether it is whole."""
        if name not in self._sweeps and (record := read_json(self.root / "sweeps" / f"{name}.json", SweepSchema)):
            with suppress(LookupError, TypeError, ValueError):
                self._trials[name] = [Trial.from_json(trial) for trial in record["trials"]]
                self._sweeps[name] = record
        return name in self._sweeps

    def _stand_in(self, sweep: str) -> Run:
        """Returns a run for a sweep that has none. Its file is looked for beside this folder, and else here."""
        written = (self.root / "sweeps" / f"{sweep}.json").stat().st_mtime
        places = {"directory": str(Path.cwd()), "relative_directory": ".."}
        return Run(self.root / "runs" / "0", {"time": written, "sweep": sweep, "selected": [], "versions": {}} | places)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            echo(f"warning: {message}")

    def _keep(self, sweep: Sweep) -> dict[str, str]:
        files = {written: path for written, path in sweep.files.items() if path.is_file()}
        return {written: keep(self.root, path, sweep.attachments[written]) for written, path in files.items()}


def git_commit(directory: Path) -> str | None:
    with suppress(OSError):
        found = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=directory, capture_output=True)
        return found.stdout.decode().strip() or None
    return None


def _versions() -> dict[str, str]:
    found = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
