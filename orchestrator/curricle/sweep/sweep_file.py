"""A sweep as given: its resolved document, and where the files that it names are."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from curricle.redaction import (
    TRACKING_URI,
    redact_message,
)
from curricle.sweep.cells import plugins_for
from curricle.sweep.document import (
    MAX_NODES,
    Document,
    apply_overrides,
    as_document,
    find_sweep,
    literal,
    read_document,
    resolve,
)
from curricle_datasets.core.errors import InputError

SweepSource = str | Path | Mapping[str, Any]
"""A YAML file, the name of a ready sweep, or a dict with the keys of a file."""


@dataclass(frozen=True)
class SweepFile:
    """A sweep file with its overrides applied and its interpolations resolved."""

    file: str
    """What messages call it."""
    directory: Path
    document: Document
    overridden: tuple[str, ...] = ()
    copies: dict[str, Path] = field(default_factory=dict)
    """For a resumed sweep, the folder's copies of its data files and plugins, by path as written."""
    extensions: tuple[dict[str, Any], ...] = ()
    """What `curricle extend` has added in the folder: each a `trial`, its new `steps` and their `lr`."""
    interpolated: tuple[str, ...] = ()
    """The settings that the file reads through ${base...}."""
    commit: str | None = None
    """The git commit of the directory, if that is on another machine."""
    derived: bool = False
    """Whether Curricle made it from the user's sweep, whose warnings are the ones that matter."""

    @classmethod
    def read(cls, sweep: SweepSource, overrides: Sequence[str] = ()) -> Self:
        """Returns a sweep with `key=value` overrides applied. A dict's paths are relative to the working directory."""
        path = Path("sweep") if isinstance(sweep, Mapping) else find_sweep(sweep)
        file = str(path if isinstance(sweep, Mapping) else sweep)
        try:
            if isinstance(sweep, Mapping):
                document = as_document(to_jsonable_python(dict(sweep), fallback=_plain))
            else:
                document = read_document(path)
        except (ValueError, OSError) as error:
            raise InputError(f"{file}: {error}") from None
        read = cls(file, path.resolve().parent, {})._with({"name": path.stem} | document, overrides)
        cells = plugins_for(read.document, [str(read.locate(plugin)) for plugin in read.plugins])
        return replace(read, document=read.document | {"plugins": [*read.plugins, *cells]})

    def overriding(self, overrides: Sequence[str]) -> Self:
        """Returns the same sweep with further overrides."""
        return self._with(literal(self.document), overrides)

    def _with(self, document: Document, overrides: Sequence[str]) -> Self:
        try:
            overridden = (*self.overridden, *apply_overrides(document, overrides))
            interpolated = tuple(re.findall(r"\$\{base\.([\w.]+)\}", repr(document)))
            return replace(self, document=_checked(resolve(document)), overridden=overridden, interpolated=interpolated)
        except InputError as error:
            raise InputError(f"{self.file}: {redact_message(str(error))}") from None

    @property
    def name(self) -> str:
        return self.document["name"]

    @property
    def tracking_uri(self) -> str | None:
        return self.document["tracking"].get("uri")

    @property
    def max_concurrent(self) -> int | None:
        return self.document.get("max_concurrent")

    @property
    def plugins(self) -> list[str]:
        return self.document["plugins"]

    def locate(self, written: str) -> Path:
        """Returns where a file that the sweep names is: the folder's copy, or else beside the sweep file."""
        return self.copies.get(written) or self.directory / Path(written).expanduser()

    def model_path(self, name: str) -> str:
        """Returns a model's local folder where there is one, and else its hub id."""
        return str(self.locate(name)) if self.locate(name).is_dir() else name

    def model_folders(self, names: Iterable[str]) -> list[str]:
        """Returns the paths of those models that are folders on this machine."""
        return sorted({str(path) for path in map(self.locate, set(names)) if path.is_dir()})


def _plain(value: Any) -> Any:
    """Returns a range, or NumPy's numbers, as a file would hold them."""
    if isinstance(value, range) and len(value) <= MAX_NODES:
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    hint = " Register a function with its decorator, such as curricle.reward, and give its name." * callable(value)
    raise InputError(f"a sweep holds text, numbers, lists and dicts, and not {value!r:.60}.{hint}")


def _checked(document: Document) -> Document:
    name = str(document["name"])
    plugins = document.get("plugins") or []
    tracking = document.get("tracking") or {}
    if not 0 < len(name) <= 200:
        raise InputError("name: expected 1 to 200 characters")
    plugins = [plugins] if isinstance(plugins, str) else plugins
    if not isinstance(plugins, list) or not all(isinstance(path, str) for path in plugins):
        raise InputError("plugins: expected a list of Python files")
    if (most := document.get("max_concurrent")) is not None and (type(most) is not int or most < 1):
        raise InputError("max_concurrent: expected a number of jobs, 1 or more")
    if not isinstance(tracking, dict) or set(tracking) - {"uri"}:
        raise InputError("tracking: its only key is `uri`")
    if tracking.get("uri") and not TRACKING_URI.match(str(tracking["uri"])):
        raise InputError(
            "tracking.uri: expected an MLflow server (https://...) or a database (postgresql://...), with no spaces"
        )
    return document | {"name": name, "plugins": plugins, "tracking": tracking}
