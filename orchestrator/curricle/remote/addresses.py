"""Where this user last submitted each folder, so that later commands need no --address."""

import os
from pathlib import Path

from curricle_datasets.hashing import digest
from curricle_trainers.files import locate, read_json, write_json


def _path(folder: str | Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "curricle" / "submitted" / f"{digest(str(locate(folder)))}.json"


def remember(folder: str | Path, address: str) -> None:
    write_json(_path(folder), {"folder": str(locate(folder)), "address": address})


def recall(folder: str | Path) -> str | None:
    return (read_json(_path(folder)) or {}).get("address")


def forget(folder: str | Path) -> None:
    if recall(folder):
        _path(folder).unlink()
