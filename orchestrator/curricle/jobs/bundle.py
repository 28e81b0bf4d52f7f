"""A sweep on its way to another machine: its resolved document, and its files under new names."""

from pathlib import Path

from curricle.folder.inputs import bundle
from curricle.folder.versions import git_commit
from curricle.planning.planner import Sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record


def bundle_sweep(sweep: Sweep) -> tuple[Record, dict[str, Path]]:
    """Returns a sweep as JSON, and the files to upload with it, by their names in the upload."""
    source, copies = sweep.source, {}
    files: dict[str, Path] = {}
    for number, (written, path) in enumerate(sweep.files.items()):
        first, members = bundle(path, sweep.attachments[written])
        copies[written] = f"files/{number}/{first}"
        files |= {f"files/{number}/{name}": own for name, own in members.items()}
    record: Record = {"file": source.file, "directory": str(source.directory), "commit": git_commit(source.directory)}
    record["models"] = source.model_folders(spec.config.model.name for spec in sweep.specs.values())
    return record | {"document": source.document, "overridden": source.overridden, "copies": copies}, files


def unbundle_sweep(record: Record, unpacked: Path) -> SweepFile:
    """Returns the sweep that `bundle_sweep` sent, with its files in the folder `unpacked`."""
    if unseen := next((path for path in record["models"] if not Path(path).is_dir()), None):
        raise InputError(
            f"the head cannot see the model {unseen}, and models are not uploaded. "
            "Put it on storage that every node mounts at the same path"
        )
    return SweepFile(
        record["file"],
        Path(record["directory"]),
        record["document"],
        tuple(record["overridden"]),
        {written: unpacked / name for written, name in record["copies"].items()},
        commit=record["commit"],
    )
