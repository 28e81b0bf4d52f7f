"""Reads a sweep file's YAML within limits, applies overrides and resolves interpolations."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf._yaml import get_yaml_loader
from omegaconf.errors import OmegaConfBaseException

from curricle.sweep.dialects import TOP_KEYS
from curricle.sweep.habits import several, spelled
from curricle.sweep.keys import LEAVES, SECTIONS, accepts, can_be_axis, flatten, translated
from curricle_datasets.core.errors import InputError, suggest

Document = dict[str, Any]

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_NODES = 30_000
"""With aliases expanded."""
TOP_LEVEL = {
    "name": "The sweep's name, which is also its MLflow experiment's. Unset, the file's name.",
    "base": "The settings of every trial, nested or dotted.",
    "grid": "Axes, each a setting with a list of values, of which every combination runs. Or a list of such grids.",
    "rules": "Settings for the points that match, as {when: ..., set: ...}. A rule may not overwrite an axis.",
    "exclude": "Points to leave out, matched after the rules.",
    "search": "Settings that are drawn at random for each point of the grid.",
    "halving": "Successive halving, which stops the worse trials early.",
    "plugins": "Python files that register tasks, rewards, curricula, estimators or losses.",
    "tracking": "Its `uri` is an MLflow server or database. Unset, `mlflow.db` in the sweep folder.",
    "max_concurrent": "The most jobs to run at once. Unset, as many as fit.",
    "vars": "Any values, which the file reads as ${vars.name}.",
}
"""The keys at the top of a sweep file, with their meanings."""


def ready_sweeps() -> dict[str, Path]:
    """Returns the sweeps that come with Curricle, by name. A wheel has them in the package, a checkout at its top."""
    package = Path(__file__).parent.parent
    folder = package / "sweeps" if (package / "sweeps").is_dir() else package.parent.parent / "sweeps"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_sweep(name: str | Path) -> Path:
    """Returns the file at a path, or else the ready sweep of that name."""
    path, ready = Path(name), ready_sweeps()
    if not path.is_file() and str(name) not in ready:
        raise InputError(f"{name}: no such sweep file. The ready sweeps are {', '.join(ready)}")
    return path if path.is_file() else ready[str(name)]


def read_document(path: Path) -> Document:
    """Returns a sweep file's YAML, with dotted keys at its top nested."""
    if path.suffix == ".py":
        raise InputError("expected a YAML file. Run a script that calls curricle.run with python")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the file is over the limit of {MAX_BYTES // 2**20} MiB")
    return as_document(parse_yaml(path.read_bytes()))


def as_document(document: object) -> Document:
    """Returns plain values as a sweep's document, which takes them over."""
    if not isinstance(document, dict) or not document:
        raise InputError("expected YAML with `base` and `grid` at the top")
    base = document.get("base")
    for key in ("tracking", "tracking.uri"):  # it is the whole sweep's, wherever it is written
        if isinstance(base, dict) and key in base:
            document[key] = base.pop(key)
    for key in [key for key in document if "." in str(key) and str(key).partition(".")[0] in TOP_LEVEL]:
        _assign(document, key.split("."), document.pop(key), key)
    return document


def parse_yaml(text: bytes | str) -> Any:
    """Returns YAML as plain values, with interpolations still unresolved."""
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or count > 2 * MAX_NODES:
                raise InputError(f"YAML may nest {MAX_DEPTH} deep and hold {MAX_NODES:,} values, and no more")
        loader = get_yaml_loader(max_yaml_expanded_nodes=MAX_NODES)
        loader.add_constructor("tag:yaml.org,2002:int", _integer)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        if "expansion" in problem or "aliases expand" in problem:
            problem = f"its aliases expand it past the limit of {MAX_NODES:,} values or 100 times its size"
        elif "cannot start any token" in problem:
            problem += " (indent with spaces, not tabs, and quote text that begins with %, @ or `)"
        raise InputError(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from None


def _integer(loader: Any, node: yaml.ScalarNode) -> int | str:
    """YAML would read 010 as 8 and 1:30 as 90. Left as text, they become what the setting's type says."""
    return node.value if re.match(r"0\d|.*:", node.value) else loader.construct_yaml_int(node)


def apply_overrides(document: Document, overrides: Sequence[str]) -> list[str]:
    """Applies `key=value` overrides to `document` in place, and returns the keys that were set."""
    changed: list[str] = []
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        key = re.sub(r"^base\.(?=tracking\b)", "", key.lstrip("+"))  # Hydra's +key and ++key
        top, _, rest = key.partition(".")
        if key.startswith("~"):
            raise InputError(f"override {key}: to unset a setting, write {key[1:]}=null")
        if not equals:
            raise InputError(f"override {override!r}: expected key=value, such as base.train.lr=3e-6")
        if top not in TOP_LEVEL:
            raise InputError(f"override {key}: {_where_it_goes(document, key, text)}")
        try:
            plain_text = " #" in text and text[0] not in "[{\"'"  # the rest is no comment
            value = text if plain_text else parse_yaml(text)
        except InputError as error:
            raise InputError(f"override {key}: {error}") from None
        if top == "vars" and rest and rest.partition(".")[0] not in (document.get("vars") or ()):
            raise InputError(f"override {key}: the file has no such variable")
        settings = {key.removesuffix(".name") if top == "grid" and _is_name_axis(document, rest) else key: value}
        if top == "base":
            leaves = flatten(
                {rest: value} if rest else value if isinstance(value, dict) else {"": value},
                f"override {key}",
            )
            settings = {f"base.{leaf}": leaf_value for leaf, leaf_value in leaves.items()}
        for name, new in settings.items():
            _assign(document, name.split("."), new, name)
        changed += settings
    return changed


def _where_it_goes(document: Document, key: str, text: str) -> str:
    """Returns how to write an override that names a setting and not its place in the file."""
    (leaf, *_) = flatten({key: None}, f"override {key}") or [key]
    values, grids = several(text), document.get("grid")
    axes = {name for grid in (grids if isinstance(grids, list) else [grids]) if isinstance(grid, dict) for name in grid}
    if values and can_be_axis(key) and accepts(key, values) and not leaf.endswith("_levels"):
        return f"write 'grid.{key}={spelled(values)}'"
    if key in axes or (text.startswith("[") and can_be_axis(key) and not leaf.endswith(("_levels", ".targets"))):
        return f"write 'grid.{key}={text if text.startswith('[') else f'[{text}]'}'"
    return f"write base.{key}={text}"


def _is_name_axis(document: Document, key: str) -> bool:
    """Whether `key` is, say, algorithm.name, and the grid spells that axis `algorithm`."""
    grid = document.get("grid")
    return key.endswith(".name") and isinstance(grid, dict) and isinstance(grid.get(key.removesuffix(".name")), list)


def _assign(node: Any, path: list[str], value: Any, key: str) -> Any:
    """`node` with `value` at `path`, however much of the path the file spells with dots."""
    if not path:
        return value
    if isinstance(node, list):
        if not path[0].isdigit():
            return [_assign(item, path, value, key) for item in node]
        if int(path[0]) >= len(node):
            raise InputError(f"override {key}: the list has {len(node)} items, counted from 0")
        # Copied, like the mappings below, since an anchor may share it with another place.
        return [_assign(item, path[1:], value, key) if i == int(path[0]) else item for i, item in enumerate(node)]
    if not isinstance(node, dict):
        node = {} if node is None else {"name": node}
    in_grid = key.startswith("grid.")
    for length in range(len(path), 0, -1):
        name, rest = ".".join(path[:length]), path[length:]
        # Under `grid`, a list below a key is an axis, and another key of its section is a new axis.
        if name in node and not (in_grid and rest and name != "grid" and not isinstance(node[name], dict)):
            child = dict(node[name]) if isinstance(node[name], dict) else node[name]
            node[name] = _assign(child, rest, value, key)
            return node
    if in_grid and path[0] != "grid":
        node[".".join(path)] = value
    else:
        node[path[0]] = _assign(None, path[1:], value, key)
    return node


def resolve(document: Document) -> Document:
    """Returns a document with its interpolations resolved, and without `vars` and the `x-` keys."""
    for key in document:
        if key not in TOP_LEVEL and not str(key).startswith("x-"):
            raise InputError(f"unknown key {key!r} at the top. {_advise_at_top(str(key), document[key])}")
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(document), resolve=True)
    except (OmegaConfBaseException, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{getattr(error, 'full_key', '')}: {reason}. To mean a plain ${{, write \\${{") from None
    return {key: value for key, value in resolved.items() if key in TOP_LEVEL and key != "vars"}


def _advise_at_top(key: str, value: object) -> str:
    if key in LEAVES or key in SECTIONS:
        return "Settings go under `base`"
    if foreign := translated(key, value):
        return foreign
    return TOP_KEYS.get(key) or suggest(key, TOP_LEVEL) or f"The keys there are {', '.join(TOP_LEVEL)}"


def literal(value: Any) -> Any:
    """Returns a resolved value, escaped so that resolving it again changes nothing."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
