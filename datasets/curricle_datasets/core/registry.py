"""Things that a sweep file picks by name: tasks, graders, curricula and algorithms."""

import pkgutil
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Generic, TypeVar

from pydantic import AfterValidator

from curricle_datasets.core.errors import InputError, sentences, suggest

T = TypeVar("T")

REGISTRIES: list["Registry[Any]"] = []

Versions = Mapping[str, int]
"""The behaviour versions that a sweep folder keeps to, as {"grader mathgap": 2}. An entry that is absent is at 1."""

FROM_PLUGIN = "plugin"
"""The version of an entry that a plugin adds, until the loader puts the hash of its code there."""


def spelling(name: str) -> str:
    """Returns a name without its case and separators, which is how names are matched."""
    return re.sub(r"[\s_-]", "", name.lower().replace("+", "p"))


class Registry(Generic[T]):
    """Entries by name. `UpToDiff` finds `up_to_diff`, and `Reinforce++` finds `reinforce_pp`.

    An entry's version is part of the id of each trial that uses it. Raise it when a fix changes results.
    A folder that began with an earlier version keeps to it, as long as that one is still registered.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.versions: dict[str, int | str] = {}
        self._entries: dict[str, T] = {}
        self._earlier: dict[str, T] = {}
        self._names: dict[str, str] = {}
        REGISTRIES.append(self)

    def add(self, name: str, entry: T, version: int | str = 1, earlier: Mapping[int, T] | None = None) -> None:
        """Registers an entry. `earlier` holds it as it was before each fix, by version."""
        if spelling(name) in self._names:
            raise InputError(f"there is already a {self.kind} named {name!r}")
        self._names[spelling(name)] = name
        self._entries[name] = entry
        self.versions[name] = version
        self._earlier |= {f"{name}@{number}": old for number, old in (earlier or {}).items()}

    def remove(self, name: str) -> None:
        del self._names[spelling(name)], self._entries[name], self.versions[name]

    def __contains__(self, name: str) -> bool:
        return spelling(name) in self._names

    def canonical(self, name: str) -> str:
        """Returns a name as it was registered. Raises InputError for an unknown one."""
        try:
            return self._names[spelling(name)]
        except KeyError:
            known = f"Known: {', '.join(self._entries)}"
            raise InputError(sentences(f"unknown {self.kind} {name!r}.", suggest(name, self._entries), known)) from None

    def at(self, name: str, versions: Versions | None) -> str:
        """Returns the name under which to look an entry up for a folder, such as `mathgap@1`. None means today's."""
        if versions is None:
            return name
        earlier = f"{name}@{versions.get(f'{self.kind} {name}', 1)}"
        return earlier if earlier in self._earlier else name

    def version(self, name: str) -> int | str:
        """Returns the version of an entry, given a name that `at` may have returned."""
        return int(name.rpartition("@")[2]) if name in self._earlier else self.versions[name]

    def __getitem__(self, name: str) -> T:
        if name in self._earlier:
            return self._earlier[name]
        return self._entries[name if name in self._entries else self.canonical(name)]


def versions_in_force(kept: Versions | None) -> dict[str, int]:
    """Returns the versions of the built-in entries as a folder records them. `kept` is what it recorded before."""
    found = {}
    for registry in REGISTRIES:
        for name in registry.versions:
            version = registry.version(registry.at(name, kept))
            if isinstance(version, int) and version > 1:
                found[f"{registry.kind} {name}"] = version
    return found


def import_modules(package: str, *but: str) -> None:
    """Imports every module of a package but those named, so that a new file there registers itself."""
    for module in pkgutil.iter_modules(import_module(package).__path__):
        if module.name not in but:
            import_module(f"{package}.{module.name}")


def lazy(name: str) -> Callable[..., Any]:
    """Returns a stand-in for the callable `module:name` that imports it when called, so planning loads no torch."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


def name_of(kind: str) -> AfterValidator:
    """Returns the validator of a setting that names an entry of the registry of this kind, and respells it."""
    return AfterValidator(lambda name: next(own for own in REGISTRIES if own.kind == kind).canonical(name))
