"""Turns a function that is registered in a notebook's cell, or in the running script, into a plugin file.

Workers and later runs need its code, and a trial's id a hash of that code. So its source is written out with the
imports, constants and functions that it uses. A pickle would differ from one kernel to the next.
"""

import ast
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from curricle_datasets.core.cache import cache_folder, write_whole
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.core.registry import FROM_PLUGIN, Registry, spelling

_defined: dict[tuple[Registry[Any], str], Any] = {}
"""What the main module has registered, by registry and name."""


def register(registry: Registry[Any], name: str, entry: object, definition: object) -> None:
    """Adds a user's entry to a registry. One from a cell is noted instead, so that the cell can be run again."""
    if getattr(definition, "__module__", None) != "__main__":
        registry.add(name, entry, FROM_PLUGIN)
    elif name in registry and isinstance(registry.versions[registry.canonical(name)], int):
        raise InputError(f"there is already a {registry.kind} named {name!r}")
    else:
        _defined[registry, spelling(name)] = definition


def plugins_for(settings: object, plugins: Sequence[str]) -> list[str]:
    """Returns a plugin file for each of the cells' definitions that `settings` names and `plugins` do not define."""
    if not _defined:
        return []
    load_plugins(plugins)
    waiting = {key: own for key, own in _defined.items() if key[1] not in key[0]}
    named, files = set(_words(settings)), []
    while found := [key for key in waiting if key[1] in named]:
        for registry, name in found:
            try:
                source = _standalone(waiting.pop((registry, name)))
            except InputError as error:
                raise InputError(f"the {registry.kind} {name} cannot be sent to workers: {error}") from None
            # A task may name its grader.
            named.update(_words([node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]))
            files.append(_write(source))
    return list(dict.fromkeys(files))


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield spelling(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _words(item)


def _write(source: str) -> str:
    path = cache_folder("cells") / digest(source) / "cell.py"
    write_whole(path, source.encode())
    return str(path)


def _standalone(function: Any) -> str:
    """Returns a module that defines a decorated function, after all that it uses."""
    if "@" not in (source := _source(function)).partition("def ")[0]:
        raise InputError("write it as a `def` under its decorator")
    statements: dict[str, str] = {}
    _gather(function, source, statements, {function.__name__})
    return "\n".join([*statements.values(), source])


def _source(function: Any) -> str:
    function = inspect.unwrap(function)
    if inspect.isfunction(function) and function.__name__ != "<lambda>" and not function.__closure__:
        with suppress(OSError):
            return textwrap.dedent(inspect.getsource(function))
    name = getattr(function, "__name__", function)
    raise InputError(f"{name} is not a plain function whose source can be read, so put it in a file under `plugins`")


def _gather(function: Any, source: str, statements: dict[str, str], seen: set[str]) -> None:
    """Adds a statement for each global name that a function uses, after those that the statement needs."""
    namespace = inspect.unwrap(function).__globals__
    for name in sorted(set(_globals(symtable.symtable(source, "cell", "exec"))) & namespace.keys()):
        if name in seen:
            continue
        seen.add(name)
        value = namespace[name]
        if callable(value) and getattr(value, "__module__", None) == "__main__":
            own = _source(value)
            _gather(value, own, statements, seen)
            statements[name] = own if value.__name__ == name else f"{own}{name} = {value.__name__}"
        else:
            statements[name] = _binding(name, value, source)


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (own.get_name() for own in table.get_symbols() if own.is_global() and own.is_referenced())
    for child in table.get_children():
        yield from _globals(child)


def _binding(name: str, value: Any, source: str) -> str:
    """Returns the statement that gives a name an imported or a plain value."""
    if isinstance(value, ModuleType):
        # After `import a.b`, the name `a` alone may not bring `a.b`.
        parts = [f"{value.__name__}.{part}" for part in sorted(set(re.findall(rf"\b{name}\.(\w+)", source)))]
        inner = "".join(f"__import__({part!r})\n" for part in parts if part in sys.modules)
        return f"{inner}import {_installed(value.__name__)} as {name}"
    module, own = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    if own and getattr(sys.modules.get(module), own, None) is value:
        return f"from {_installed(module)} import {own} as {name}"
    if isinstance(value, re.Pattern):
        return f"{name} = __import__('re').compile({value.pattern!r}, {int(value.flags)})"
    if text := _literal(value):
        return f"{name} = {text}"
    raise InputError(
        f"it uses `{name}`, a {type(value).__name__} that cannot be written as code. Make that inside the function or "
        "a reward's `setup`, or put both in a file under `plugins`"
    )


def _literal(value: Any) -> str | None:
    """Returns a value as Python, or None if it is not plain. Sets are sorted, so that every process agrees."""
    if type(value) in (list, tuple, set, dict) and value:
        items = [_literal(item) for item in (value.items() if isinstance(value, dict) else value)]
        texts = [item for item in items if item]
        listed = ", ".join(sorted(texts) if isinstance(value, set) else texts)
        return f"{type(value).__name__}([{listed}])" if texts == items else None
    if type(value) is float:
        return f"float('{value!r}')"
    return repr(value) if value is None or type(value) in (bool, int, str, bytes, list, tuple, set, dict) else None


def _installed(module: str) -> str:
    """Returns a module's name, unless it is a file of the user's that workers could not import."""
    top = module.partition(".")[0]
    file = Path(getattr(sys.modules[top], "__file__", None) or "/")
    if Path.cwd() in (file.parent, file.parent.parent):
        raise InputError(f"it uses your module {top}, so put it in a file beside that, under `plugins`")
    return module
