"""What a tracking URI needs in order to be opened, and how to report its errors without its password."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from curricle.redaction import redact, split_login
from curricle_datasets.core.errors import InputError

SERVERS = ("postgresql", "mysql", "mssql")
"""The databases that need a driver."""
DRIVERS = {
    "postgresql": "Install Curricle's `cluster` extra, and begin the URI with postgresql://",
    "mysql": "Install that driver, or install PyMySQL and begin the URI with mysql+pymysql://",
    "mssql": "Install that driver, or name one that is installed, as in mssql+pymssql://",
}


def database_kind(uri: str) -> str | None:
    """Returns the kind of database server that a URI names, if it names one."""
    return next((kind for kind in SERVERS if uri.startswith(kind)), None)


def with_driver(uri: str) -> str:
    """Returns the URI to open. SQLAlchemy takes postgresql:// to mean psycopg, and the `cluster` extra has psycopg2."""
    if uri.startswith("postgresql://") and not find_spec("psycopg"):
        return uri.replace("postgresql", "postgresql+psycopg2", 1)
    return uri


def find_sqlite(uri: str, sweep_directory: Path) -> str:
    """Returns a URI in which a relative SQLite path is beside the sweep file, if it is there and not in this folder."""
    name = uri.removeprefix("sqlite:///")
    if name != uri and not Path(name).exists() and (sweep_directory / name).is_file():
        return f"sqlite:///{sweep_directory / name}"
    return uri


def check_driver(uri: str | None) -> None:
    """Raises InputError, with the remedy, for a database whose driver is not installed. It connects to nothing."""
    if not (uri and (kind := database_kind(uri))):
        return
    from sqlalchemy import URL, exc

    scheme = with_driver(uri).partition(":")[0]
    try:
        URL.create(scheme).get_dialect().import_dbapi()
    except (ImportError, ValueError, exc.ArgumentError) as error:
        raise InputError(f"tracking.uri: its database driver cannot be loaded ({error}). {DRIVERS[kind]}") from None


def without_login(message: str, uri: str | None) -> str:
    """Returns an error about `uri` without its password, which libraries also quote on its own or in pieces."""
    password = split_login(uri.partition("://")[2] or uri)[1] if uri else ""
    if re.search(r"[@/?#\\\[\]]", password):  # a piece of it may have been taken for the host, the port or the path
        return (
            "the store cannot be used, perhaps because its password has one of @ / ? # [ ] \\ in it. "
            "Percent-encode those in the URI, as in %40 for @"
        )
    for spelling in {password, unquote(password)} - {""}:
        message = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "...", message)
    return redact(message)
