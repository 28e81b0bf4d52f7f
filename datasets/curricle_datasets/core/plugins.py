"""Loads users' Python files, whose registrations then carry the file's code as their version."""

import ast
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import packages_distributions
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import FROM_PLUGIN, REGISTRIES

loaded: list[str] = []
"""Paths of the plugins in force, for child processes to load too."""


class _FreshLoader(SourceFileLoader):
    """Compiles a file at every import. Cached bytecode would litter a sweep folder, and can miss a quick edit."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Siblings(MetaPathFinder):
    """Lets plugins import the files beside them that their versions cover, and no others."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        """By module name. A folder stands for a package that has no __init__.py."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self.files.get(fullname)
        if file is None:
            return None
        if file.is_dir():
            return ModuleSpec(fullname, None, is_package=True)
        return spec_from_file_location(fullname, file, loader=_FreshLoader(fullname, str(file)))


_siblings = _Siblings()


def load_plugins(paths: Sequence[str]) -> None:
    """Puts exactly these plugins in force, in place of any earlier ones."""
    for registry in REGISTRIES:
        for name, version in list(registry.versions.items()):
            if isinstance(version, str):
                registry.remove(name)
    for name in _siblings.files:
        sys.modules.pop(name, None)
    _siblings.files.clear()
    loaded.clear()
    for path in paths:
        try:
            _load(Path(path))
        except Exception as error:
            raise InputError(f"plugin {path}: {type(error).__name__}: {error}") from error
        loaded.append(path)


def _load(path: Path) -> None:
    version, siblings = plugin_version(path), imported_files(path)
    for name, file in siblings.items():
        if name not in _siblings.files:
            sys.modules.pop(name, None)  # the user's own script may have imported another version
        known = _siblings.files.setdefault(name, file)
        if file.is_file() and not (known.is_file() and known.read_bytes() == file.read_bytes()):
            raise InputError(f"another plugin imports a different file named {name}; rename one of them")
    if siblings and _siblings not in sys.meta_path:
        sys.meta_path.insert(0, _siblings)
    module = ModuleType(f"plugin_{version}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        for registry in REGISTRIES:
            for name, known_version in registry.versions.items():
                if known_version == FROM_PLUGIN:
                    registry.versions[name] = version


def plugin_version(path: Path) -> str:
    """Returns a hash of a plugin's code, and of the code of the files beside it that it imports."""
    own = code_version(path.read_bytes())
    others = {name: code_version(file.read_bytes()) for name, file in imported_files(path).items() if file.is_file()}
    return digest(own, others) if others else own


def imported_files(plugin: Path) -> dict[str, Path]:
    """Returns the files beside a plugin that it imports, however indirectly, by module name.

    An installed module of the same name wins, so that a stray `random.py` changes nothing.
    """
    found: dict[str, Path] = {}
    waiting = [("", plugin)]
    while waiting:
        for name in _imports(*waiting.pop()):
            base = plugin.parent.joinpath(*name.split("."))
            file = next((own for own in (base / "__init__.py", base.with_suffix(".py"), base) if own.exists()), None)
            is_code = file and (file.suffix == ".py" or any(file.glob("*.py")))
            if file and is_code and name not in found and name.partition(".")[0] not in _installed():
                found[name] = file
                waiting += [(name, file)] if file.is_file() else []
    return found


def _imports(module: str, file: Path) -> Iterator[str]:
    """Yields every name in a file's import statements that may be a module, each after its packages."""
    package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = []
            if isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else []
                start += node.module.split(".") if node.module else []
            for alias in node.names:
                parts = [*start, *alias.name.split(".")]
                yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


@cache
def _installed() -> frozenset[str]:
    """Returns the top-level modules of Python and its packages. Unlike sys.path, they are the same in every process."""
    return sys.stdlib_module_names.union(packages_distributions())


def code_version(source: bytes) -> str:
    """Returns a hash of a file's code, whatever its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    return digest(ast.unparse(tree))


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
