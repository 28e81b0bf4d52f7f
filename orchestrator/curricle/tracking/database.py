"""The folder's own SQLite database."""

import os
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from urllib.parse import quote

from curricle.tracking.process import DATABASE, SET_ASIDE
from curricle_trainers.storage.layout import MLFLOW_ARTIFACTS

TABLES = {"alembic_version", "experiments", "runs", "metrics", "params", "tags"}


def uri(path: Path) -> str:
    """Returns MLflow's URI for a SQLite file."""
    return f"sqlite:///{quote(str(path))}"


def verify(path: Path) -> bool:
    """Returns whether the file is an undamaged database of MLflow's. One that is only locked raises instead."""
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            return tables >= TABLES and database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except UnicodeDecodeError:  # a damaged schema, quoted in SQLite's message
        return False
    except sqlite3.DatabaseError as error:
        if (
            isinstance(error, sqlite3.OperationalError)
            and getattr(error, "sqlite_errorname", "SQLITE_ERROR") != "SQLITE_ERROR"
        ):
            raise
        return False


def set_aside(path: Path) -> None:
    """Renames a damaged database and its journal, since they may hold a user's notes."""
    names = (path.with_name(SET_ASIDE.replace("*", str(number))) for number in count(1))
    aside = next(name for name in names if not name.exists())
    for suffix in ("-journal", "-wal", "-shm", ""):
        if (old := Path(f"{path}{suffix}")).is_file():
            old.rename(f"{aside}{suffix}")


def create(path: Path) -> None:
    """Creates an empty database. MLflow cannot open one that was cut short, so it is made under another name."""
    from mlflow import MlflowClient

    draft = path.with_name(path.name + ".new")
    for stale in (draft, *path.parent.glob(f"{path.name}*-journal")):
        stale.unlink(missing_ok=True)
    MlflowClient(uri(draft)).search_experiments()
    os.replace(draft, path)


def relocate(root: Path) -> None:
    """Points the artifacts at where the folder is now. MLflow stores absolute paths, and has no call to change them."""
    here = (root.absolute() / MLFLOW_ARTIFACTS).as_uri()
    with closing(sqlite3.connect(root / DATABASE, timeout=30)) as database, database:
        query = "SELECT experiment_id, artifact_location FROM experiments"
        for experiment, old in database.execute(query).fetchall():
            if old != here and old.endswith(f"/{MLFLOW_ARTIFACTS}"):
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, experiment)
                )
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE experiment_id = ?",
                    (here, len(old) + 1, experiment),
                )
