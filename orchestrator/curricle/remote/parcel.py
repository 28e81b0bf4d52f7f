"""A sweep on its way to another machine: its resolved document, and its files under new names."""

from pathlib import Path

from curricle.folder.inputs import bundle
from curricle.folder.records import git_commit
from curricle.planning import Sweep
from curricle.sweep.source import Source
from curricle_datasets.errors import InputError
from curricle_trainers.files import Record


def wrap(sweep: Sweep) -> tuple[Record, dict[str, Path]]:
    source, copies = sweep.source, {}
    files: dict[str, Path] = {}
    for number, (written, path) in enumerate(item for item in sweep.files.items() if item[1].is_file()):
        members = {f"files/{number}/{name}": own for name, own in bundle(path, sweep.attachments[written]).items()}
        copies[written], files = next(iter(members)), files | members
    record: Record = {"file": source.file, "directory": str(source.directory), "commit": git_commit(source.directory)}
    record["models"] = source.model_folders(recipe.config.model.name for recipe in sweep.recipes.values())
    return record | {"document": source.document, "overridden": source.overridden, "copies": copies}, files


def unwrap(record: Record, unpacked: Path) -> Source:
    if unseen := next((path for path in record["models"] if not Path(path).is_dir()), None):
        raise InputError(
            f"the head cannot see the model {unseen}, and models are not uploaded. "
            "Put it on storage that every node mounts at the same path"
        )
    return Source(
        record["file"],
        Path(record["directory"]),
        record["document"],
        tuple(record["overridden"]),
        {written: unpacked / name for written, name in record["copies"].items()},
        commit=record["commit"],
    )
