"""Loads users' Python files, whose registrations then carry the file's code as their version."""

import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import FROM_PLUGIN, REGISTRIES

loaded: list[str] = []
"""Paths of the plugins in force, for child processes to load too."""


def load_plugins(paths: Sequence[str]) -> None:
    """Puts exactly these plugins in force, in place of any earlier ones."""
    for registry in REGISTRIES:
        for name, version in list(registry.versions.items()):
            if isinstance(version, str):
                registry.remove(name)
    loaded.clear()
    for path in paths:
        try:
            _load(Path(path))
        except Exception as error:
            raise InputError(f"plugin {path}: {type(error).__name__}: {error}") from error
        loaded.append(path)


def _load(path: Path) -> None:
    source = path.read_bytes()
    version = code_version(source)
    module = ModuleType(f"plugin_{version}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        for registry in REGISTRIES:
            for name, known in registry.versions.items():
                if known == FROM_PLUGIN:
                    registry.versions[name] = version


def code_version(source: bytes) -> str:
    """Returns a hash of a file's code, whatever its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    return digest(ast.unparse(tree))


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
