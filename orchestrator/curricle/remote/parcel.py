"""A sweep on its way to another machine: its resolved document, and its files under new names."""

from pathlib import Path

from curricle.folder.inputs import bundle
from curricle.folder.records import git_commit
from curricle.planning import Sweep
from curricle.sweep.source import Source
from curricle_trainers.files import Record


def wrap(sweep: Sweep) -> tuple[Record, dict[str, Path]]:
    source, copies = sweep.source, {}
    files: dict[str, Path] = {}
    for number, (written, path) in enumerate(item for item in sweep.files.items() if item[1].is_file()):
        members = {f"files/{number}/{name}": own for name, own in bundle(path, sweep.attachments[written]).items()}
        copies[written], files = next(iter(members)), files | members
    record = {"file": source.file, "directory": str(source.directory), "commit": git_commit(source.directory)}
    return record | {"document": source.document, "overridden": source.overridden, "copies": copies}, files


def unwrap(record: Record, unpacked: Path) -> Source:
    return Source(
        record["file"],
        Path(record["directory"]),
        record["document"],
        tuple(record["overridden"]),
        {written: unpacked / name for written, name in record["copies"].items()},
        commit=record["commit"],
    )
