"""Checks of settings against what a task can use."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.section import spell_levels
from curricle_datasets.settings import DatasetSettings


def refuse_keys(settings: DatasetSettings, *keys: str) -> None:
    """Raises InputError if one of these keys is set, since the task would ignore it."""
    for key in settings.non_default(*keys):
        hint = " To read your own data, set dataset.name to 'file'." if key in ("path", "columns") else ""
        raise InputError(f"dataset.{key}: the task {settings.name} has no use for it; remove it.{hint}")


def require_levels(key: str, requested: Iterable[int], present: Collection[int], source: str) -> None:
    """Raises InputError if `dataset.<key>` requests a level that is not present in `source`, a task or a file."""
    if missing := [level for level in requested if level not in present]:
        nearest = min(present, key=lambda level: abs(level - missing[0]))
        found = f"It has {spell_levels(sorted(present))}; the nearest is {nearest}."
        if set(present) == {0}:
            found = "All of it is level 0. If a column holds its levels, name that in dataset.columns.difficulty."
        raise InputError(f"dataset.{key}: {source} has no level {spell_levels(missing)}. {found}")


@contextmanager
def prefix_errors(key: str) -> Iterator[None]:
    """Puts a setting's key before the message of an error in the file that it names."""
    try:
        yield
    except InputError as error:
        if str(error).startswith("dataset."):
            raise
        raise type(error)(f"{key}: {error}") from None
