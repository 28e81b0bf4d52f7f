"""Checks of settings against what a task can use."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import TypeAdapter, ValidationError

from curricle_datasets.core.errors import InputError, suggest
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
        raise InputError(
            f"dataset.{key}: {source} has no level {spell_levels(missing)}. "
            f"It has {spell_levels(sorted(present))}; the nearest is {nearest}."
        )


def checked_options(task: str, generate: Callable[..., object], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that differ from the defaults of `generate`, read as the types that it declares.

    Raises InputError for an option that is unknown, missing or of the wrong type.
    """
    parameters = list(inspect.signature(generate, eval_str=True).parameters.values())[2:]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    checked = {}
    for name, value in options.items():
        if name in named:
            typed = _typed(named[name], value)
            if typed != named[name].default:
                checked[name] = typed
        elif takes_any:
            checked[name] = value
        else:
            hint = suggest(name, named) if named else "It takes none."
            raise InputError(f"dataset.options.{name}: the task {task} has no such option. {hint}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise InputError(f"dataset.options.{name}: the task {task} needs a value for it")
    return checked


def _typed(parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(f"dataset.options.{parameter.name}: {cause}, not {value!r}") from None


@contextmanager
def prefix_errors(key: str) -> Iterator[None]:
    """Puts a setting's key before the message of an error in the file that it names."""
    try:
        yield
    except InputError as error:
        if str(error).startswith("dataset."):
            raise
        raise InputError(f"{key}: {error}") from None
