"""A sweep as given: its resolved document, and where the files that it names are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from curricle.sweep.document import Document, apply_overrides, find_sweep, literal, read_document, resolve
from curricle_datasets.errors import InputError

SECRET = re.compile(r"pass|pwd|token|key|secret|sig|auth|credential", re.IGNORECASE)


def redact(text: str) -> str:
    """Takes hub tokens, and the credentials of URIs, out of `text`.

    A database keeps its user and options, and still opens.
    """

    def without_password(match: re.Match[str]) -> str:
        return match[1] if match[1].startswith("http") or not match[2] else f"{match[1]}{match[2]}@"

    def without_secrets(match: re.Match[str]) -> str:
        options = [option for option in match[2].split("&") if not SECRET.search(option.partition("=")[0])]
        return f"{match[1]}?{'&'.join(options)}" if options and not match[1].startswith("http") else match[1]

    text = re.sub(r"\bhf_[A-Za-z0-9]{30,}", "hf_...", text)
    text = re.sub(r"\b([a-z][\w+]*://)([^\s/:@]*)(?::\S*)?@", without_password, text)
    return re.sub(r"\b([a-z][\w+]*://[^\s?]*)\?(\S*)", without_secrets, text)


@dataclass(frozen=True)
class Source:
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
    """That of the directory, if it is on another machine."""

    @classmethod
    def read(cls, sweep: str | Path, overrides: Sequence[str] = ()) -> Self:
        path = find_sweep(sweep)
        try:
            document = {"name": path.stem} | read_document(path)
        except (InputError, OSError) as error:
            raise InputError(f"{sweep}: {error}") from None
        return cls(str(sweep), path.resolve().parent, {})._with(document, overrides)

    def overriding(self, overrides: Sequence[str]) -> Self:
        return self._with(literal(self.document), overrides)

    def _with(self, document: Document, overrides: Sequence[str]) -> Self:
        try:
            overridden = (*self.overridden, *apply_overrides(document, overrides))
            interpolated = tuple(re.findall(r"\$\{base\.([\w.]+)\}", repr(document)))
            return replace(self, document=_checked(resolve(document)), overridden=overridden, interpolated=interpolated)
        except InputError as error:
            raise InputError(f"{self.file}: {redact(str(error))}") from None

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
        return self.copies.get(written) or self.directory / Path(written).expanduser()

    def model_path(self, name: str) -> str:
        """A folder where there is one, or else the hub id."""
        return str(self.locate(name)) if self.locate(name).is_dir() else name

    def model_folders(self, names: Iterable[str]) -> list[str]:
        """Those of the models that are folders on this machine."""
        return sorted({str(path) for path in map(self.locate, set(names)) if path.is_dir()})


def _checked(document: Document) -> Document:
    name, plugins, tracking = (
        str(document["name"]),
        document.get("plugins") or [],
        document.get("tracking") or {},
    )
    if not 0 < len(name) <= 200:
        raise InputError("name: expected 1 to 200 characters")
    plugins = [plugins] if isinstance(plugins, str) else plugins
    if not isinstance(plugins, list) or not all(isinstance(path, str) for path in plugins):
        raise InputError("plugins: expected a list of Python files")
    if (most := document.get("max_concurrent")) is not None and (type(most) is not int or most < 1):
        raise InputError("max_concurrent: expected a number of jobs, 1 or more")
    if not isinstance(tracking, dict) or set(tracking) - {"uri"}:
        raise InputError("tracking: its only key is `uri`")
    if tracking.get("uri") and not re.match(
        r"(https?|sqlite|postgresql|mysql|mssql|databricks)\S*$", str(tracking["uri"])
    ):
        raise InputError(
            "tracking.uri: expected an MLflow server (https://...) or a database (postgresql://...), with no spaces"
        )
    return document | {"name": name, "plugins": plugins, "tracking": tracking}
