"""What the orchestrator writes in a sweep folder: sweeps, runs and their events. See docs/folder.md."""

import os
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Self

from curricle.folder.inputs import keep
from curricle.planning import Sweep, make_sweep
from curricle.sweep.source import Source, redact
from curricle.trial import Trial
from curricle_datasets.errors import InputError
from curricle_datasets.hashing import digest
from curricle_trainers.files import Record, is_remote, locate, names_in, read_json, write_json
from curricle_trainers.store import Store

FORMAT = 1
HEADER = "curricle.json"
PACKAGES = ("curricle", "torch", "transformers", "peft", "vllm", "ray", "mlflow", "math-verify")


def header_of(root: Path) -> Record | None:
    """Every command reads this first, so it is where a store that cannot be reached is named."""
    try:
        return read_json(root / HEADER)
    except Exception as error:
        if not is_remote(root):
            raise
        raise InputError(f"{root}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials") from None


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
        found = {name.removesuffix(".json"): read_json(self.path / kind / name) for name in names_in(self.path / kind)}
        return {name: record for name, record in found.items() if record}

    def end(self, reason: str) -> None:
        write_json(self.path / "end.json", {"time": time.time(), "reason": reason})


class Folder:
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

    @classmethod
    def create(cls, root: Path) -> Self:
        """Opens `root`, or starts a sweep folder there if it is new or empty."""
        if header_of(root) is None:
            if root.is_file() or set(names_in(root)) - {HEADER, "lost+found"}:
                raise InputError(f"{root} holds other files; give --out a new or empty folder")
            if is_remote(root) and not locate(f"s3://{root.drive}").exists():
                raise InputError(f"{root}: there is no bucket {root.drive}")
            write_json(root / HEADER, {"format": FORMAT, "id": uuid.uuid4().hex})
        return cls(root)

    def runs(self) -> list[Run]:
        paths = [self.root / "runs" / name for name in names_in(self.root / "runs") if name.isdigit()]
        runs = [Run(path, record) for path in paths if (record := read_json(path / "run.json"))]
        return sorted(runs, key=lambda run: run.number)

    def next_run(self) -> int:
        return 1 + max((int(name) for name in names_in(self.root / "runs") if name.isdigit()), default=0)

    def latest(self) -> Run:
        runs = self.runs()
        if not runs:
            raise InputError(f"{self.root} holds no sweep yet; start one with `curricle run`")
        return runs[-1]

    def sweep_of(self, run: Run) -> Record:
        name = run.record["sweep"]
        if name not in self._sweeps:
            record = read_json(self.root / "sweeps" / f"{name}.json")
            if record is None:
                raise InputError(f"{self.root}/sweeps/{name}.json is missing or damaged; `curricle run` restores it")
            self._sweeps[name] = record
        return self._sweeps[name]

    def trials_of(self, run: Run) -> list[Trial]:
        name = run.record["sweep"]
        if name not in self._trials:
            self._trials[name] = [Trial.from_json(record) for record in self.sweep_of(run)["trials"]]
        return self._trials[name]

    def trials(self) -> list[Trial]:
        """Those of the latest run's sweep."""
        return self.trials_of(self.latest())

    def all_trials(self) -> dict[str, Trial]:
        """With those that later sweeps left out, each as last planned."""
        found: dict[str, Trial] = {}
        for run in self.runs():
            with suppress(InputError):
                found |= {trial.id: trial for trial in self.trials_of(run)}
        return found

    def owners(self) -> list[Trial] | None:
        """Every trial that may own a checkpoint. None if a damaged record hides some, when nothing may be deleted."""
        named = {f"{run.record['sweep']}.json" for run in self.runs()}
        whole = named and all(read_json(self.root / "sweeps" / name) for name in named)
        return list(self.all_trials().values()) if whole else None

    def begun(self) -> set[str]:
        """The trials for which any job has started."""
        return {id for run in self.runs() for event in run.read("started").values() for id in event["trials"]}

    def source(self) -> Source:
        """The latest sweep, reading its files from this folder's copies."""
        run = self.latest()
        record = self.sweep_of(run)
        # Only local models are read from there. It may have moved along with this folder, or stayed.
        directory = Path(run.record["directory"])
        if run.record["relative_directory"] and not is_remote(self.root):
            moved = (self.root / run.record["relative_directory"]).resolve()
            if (moved / record["file"]).is_file() or not directory.is_dir():
                directory = moved
        copies = {written: self.root / path for written, path in record["files"].items()}
        return Source(
            record["file"],
            directory,
            record["document"],
            tuple(record["overridden"]),
            copies,
            tuple(record["extensions"]),
        )

    def plan(self, source: Source, share: bool) -> Sweep:
        """With this folder's extensions. A trial that it has begun goes on sharing its states, or not, as before."""
        if self.runs() and not source.extensions:
            with suppress(InputError):
                source = replace(source, extensions=tuple(self.sweep_of(self.latest())["extensions"]))
        begun = self.begun()
        return make_sweep(source, share, {id: trial for id, trial in self.all_trials().items() if id in begun})

    def from_copies(self, sweep: Sweep, share: bool) -> Sweep:
        """The sweep planned from copies of its files here, so that editing the originals cannot reach a run."""
        copies = {written: self.root / path for written, path in self._keep(sweep).items()}
        return self.plan(replace(sweep.source, copies=copies), share)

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
        if read_json(self.root / "sweeps" / f"{name}.json") is None:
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
        write_json(run.path / "run.json", run.record)
        return run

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
