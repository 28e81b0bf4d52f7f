"""Where this user last submitted each folder, so that later commands need no --address."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from curricle.folder.records import Folder, header_of
from curricle.redaction import redact
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage.files import is_remote, locate, read_json, write_json


@dataclass(frozen=True)
class Submission:
    """Where a folder's sweep was sent, and what that cluster was said to grow to."""

    address: str
    cpus: int | None
    gpus: str | None
    run: int
    """The number that its run gets, if this machine has the same folder as the cluster and not just the same path."""


def _path(folder: str | Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "curricle" / "submitted" / f"{digest(str(locate(folder)))}.json"


def next_run(root: Path) -> int:
    """Returns the number of the folder's next run as this machine sees it, or 1 if it is new or on S3."""
    return Folder(root).next_run() if not is_remote(root) and header_of(root) else 1


def remember(folder: str | Path, submission: Submission) -> None:
    """Records a folder's submission, without any password in its address."""
    write_json(_path(folder), asdict(submission) | {"address": redact(submission.address)})


def recall(folder: str | Path) -> Submission | None:
    """Returns a folder's last submission from this machine, if any."""
    record = read_json(_path(folder))
    return Submission(**record) if record else None


def forget(folder: str | Path) -> None:
    """Drops the record of a folder's submission."""
    if recall(folder):
        _path(folder).unlink()


def elsewhere(root: Path) -> str | None:
    """Returns the address of the cluster that has the folder, or None if this machine sees it too."""
    if not (submission := recall(root)):
        return None
    try:
        seen = header_of(root) is not None if is_remote(root) else next_run(root) > submission.run
    except InputError:  # this machine may lack the store's keys, or a route to it
        seen = False
    return None if seen else submission.address
