"""Finds the files that a `path` names: a file, a folder, a glob, a data set on the hub, or a list of those."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.files import hub, limits
from curricle_datasets.files.columnar import COLUMNAR
from curricle_datasets.files.compression import OPENERS, format_suffix
from curricle_datasets.files.text import DELIMITED, JSON

FORMATS = (*COLUMNAR, *JSON, *DELIMITED)
UNREAD = (".xlsx", ".xls", ".ods", ".numbers", ".tar", ".tgz", ".7z", ".rar", ".pkl")
BOOKKEEPING = re.compile(r"[._].*|(dataset_infos?|dataset_dict|state|curricle\.schema)\.json|cache-\w+\.arrow")
"""The files that `datasets`, Spark, macOS and `curricle init` leave beside the data."""
SWEEP_HEADER = "curricle.json"
"""The file that marks a sweep folder, whose copies of the data a glob must not find as well."""
SPLIT_WORDS = {
    "train": "train|training",
    "test": "test|testing|eval|evaluation",
    "validation": "validation|valid|val|dev",
}
"""The words by which the name of a file or of its folder tells its split."""


@dataclass
class Shards:
    """The files of one `path`, in the order in which they are read."""

    name: str
    """What messages call them."""
    files: list[Path] = field(default_factory=list)
    below: dict[Path, Path] = field(default_factory=dict)
    """For those of a folder or a glob, the part of the path that the settings do not spell out."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def partition(self, file: Path) -> dict[str, str]:
        """Returns the columns that a file's folders hold, as Spark and pyarrow write them: `level=3/a.parquet`."""
        pairs = (part.split("=", 1) for part in self.below.get(file, Path()).parent.parts if "=" in part)
        return {name: unquote(value).removeprefix("__HIVE_DEFAULT_PARTITION__") for name, value in pairs}


def find_shards(path: str | Path | Sequence[str], evaluated: bool = False) -> Shards:
    """Returns the files at a path, which it may download. Raises InputError if there are none.

    Of a folder or a data set on the hub that has several splits, it takes `train`, or `test` if it is `evaluated`.
    """
    entries = [str(path)] if isinstance(path, str | Path) else path
    shards, names = Shards(""), []
    for entry in entries:
        local = pinned(entry, Path(entry))
        if local.name.endswith(hub.PIN_SUFFIX):
            names.append(_add_hub(shards, hub.Pin.read(local), evaluated))
        else:
            names.append(entry)
            _add_local(shards, local, evaluated)
    shards.name = ", ".join(names)
    if twice := [file for file, count in Counter(map(os.path.abspath, shards.files)).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice, so its rows would count twice")
    if shards.files[1:]:
        shards.notes.append(f"{len(shards.files):,} files, from {shards.files[0].name} to {shards.files[-1].name}")
    return shards


def pinned(written: str, local: Path) -> Path:
    """Returns `local`, where a path as written leads on this machine, or for a hub id the file that pins it."""
    named_file = Path(written).suffix.lower() in (*FORMATS, *UNREAD, *OPENERS, ".txt", ".py")
    if written.startswith(hub.PREFIX) or (
        hub.is_id(written) and not named_file and not os.path.lexists(local) and not os.path.exists(local.parent)
    ):
        return hub.pin_file(written)
    return local


def anchor(path: Path) -> Path:
    """Returns a folder itself, or the folder in which a glob begins. Brackets in that folder's name are no pattern."""
    return next(folder for folder in (path, *path.parents, Path()) if os.path.isdir(folder))


def data_files(path: Path) -> list[Path]:
    """Returns the data files that a folder or a glob stands for, of all splits, in order of their names."""
    return _listing(path)[0]


def has_data(path: Path) -> bool:
    """Returns whether a path is a file, or a folder or a glob with any data file."""
    return path.is_file() or bool(data_files(path))


def _listing(path: Path) -> tuple[list[Path], list[Path]]:
    """Returns the data files of a folder or a glob, and those of a folder that are left out for their format."""
    top = anchor(path)
    if path != top:
        if os.path.lexists(path):
            return [], []
        pattern = str(path.relative_to(top))
        return _matches(top, pattern, format_suffix(path) in FORMATS or not path.suffix), []
    files = _matches(top, "*") or _matches(top, "**")
    sizes: Counter[str] = Counter()
    for file in files:
        sizes[format_suffix(file)] += file.stat().st_size if file.exists() else 0
    main = max(sizes, key=sizes.__getitem__, default="")
    return [f for f in files if format_suffix(f) == main], [f for f in files if format_suffix(f) != main]


def _matches(top: Path, pattern: str, known_formats: bool = True) -> list[Path]:
    @cache
    def in_sweep(folder: Path) -> bool:
        return (
            folder != top and folder != folder.parent and ((folder / SWEEP_HEADER).exists() or in_sweep(folder.parent))
        )

    named = (top / name for name in glob.iglob(pattern, root_dir=top, recursive=True))
    found = (file for file in named if not in_sweep(file.parent))
    data = (file for file in found if format_suffix(file) in FORMATS or not known_formats)
    files = list(islice((f for f in data if not (BOOKKEEPING.fullmatch(f.name) or f.is_dir())), limits.MAX_FILES + 1))
    if len(files) > limits.MAX_FILES:
        raise InputError(f"{top / pattern}: more files than the limit of {limits.MAX_FILES:,}")
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file))


def _add_local(shards: Shards, path: Path, evaluated: bool) -> None:
    if os.path.exists(path) and not os.path.isdir(path):
        shards.files.append(path)
        return
    top, (files, others) = anchor(path), _listing(path)
    if not files:
        raise _missing(path, top)
    below = {file: file.relative_to(top) for file in files}
    splits: dict[str, list[Path]] = {}
    for file in files:
        splits.setdefault(_split_of(below[file]), []).append(file)
    if path == top:
        if len(splits) > 1:
            split = _default_split(list(splits), evaluated, str(path), "Name the files with a glob")
            files = splits[split]
            unread = [file.name for name, own in splits.items() if name != split for file in own]
            if split == "train" and not any(_split_of(below[file], "") for file in files):
                shards.warnings.append(
                    f"by their names, these are taken for other splits and not read: {', '.join(unread[:5])}"
                    f"{', ...' if unread[5:] else ''}. To choose, give a list or a glob"
                )
            shards.notes.append(f"the split {split}, of {', '.join(splits)} by the names of the files")
        folders = list(dict.fromkeys(re.sub(r"=[^/]*", "=", str(below[file].parent)) for file in files))
        if folders[1:]:
            raise InputError(
                f"{path}: it has data in both {folders[0]} and {folders[1]}. "
                f"Name one of them, or join all with the glob {path.name}/**/*{files[0].suffix}"
            )
    elif len(splits) > 1:
        shards.warnings.append(f"it joins files that are named as different splits: {', '.join(splits)}")
    if others:
        shards.warnings.append(
            f"only the folder's {format_suffix(files[0])} files are read, and not {others[0].name}"
            f"{f' and {len(others) - 1:,} more' if others[1:] else ''}. To choose, give a list or a glob"
        )
    shards.warnings += _gaps(files)
    shards.files += files
    shards.below |= below


def _gaps(files: list[Path]) -> list[str]:
    """Returns a warning if names such as `train-00002-of-00008` show that shards are absent."""
    series = Counter(
        (file.parent, match[1], match[2])
        for file in files
        if (match := re.fullmatch(r"(.*?)\d+-of-(\d+).*", file.name))
    )
    return [
        f"only {count:,} of the {int(total):,} shards {start}*-of-{total} are read"
        for (_, start, total), count in series.items()
        if count < int(total)
    ]


def _split_of(name: Path, unnamed: str = "train") -> str:
    """Returns the split that the nearest part of a path names. Files that name none are training data."""
    for part in reversed(name.parts):
        for split, words in SPLIT_WORDS.items():
            if re.search(rf"(?<![a-z])({words})(?![a-z])", part.lower()):
                return split
    return unnamed


def _default_split(splits: list[str], evaluated: bool, name: str, remedy: str) -> str:
    usual = [split for split in (("test", "validation") if evaluated else ("train",)) if split in splits]
    if not usual and splits[1:]:
        raise InputError(f"{name} has the splits {', '.join(splits)}. {remedy}")
    return (usual or splits)[0]


def _add_hub(shards: Shards, pin: hub.Pin, evaluated: bool) -> str:
    splits = list(pin.splits)
    split = pin.split or _default_split(splits, evaluated, pin.repository, f"Name one, as in {pin.spell(splits[0])}")
    shards.files += pin.download(split)
    shards.notes.append(f"from the hub: {pin.spell(split)}@{pin.commit}")
    return pin.spell(split)


def _missing(path: Path, top: Path) -> InputError:
    formats = "CSV, JSON, Parquet or Arrow"
    if path == top:
        return InputError(f"{path}: the folder has no {formats} file")
    if url := re.search(r"(^|/)(https?|s3|gs|az):/", str(path)):
        remedy = "Download it, or give a data set on the hub by its id, owner/name"
        return InputError(f"{url[2]}://{str(path)[url.end() :]}: a URL is not read. {remedy}")
    if glob.has_magic(str(path.relative_to(top))):
        return InputError(f"{path}: no {formats} file matches")
    neighbours = [other.name for other in islice(top.iterdir(), 1000)] if top == path.parent else []
    hint = "" if path.suffix else f"For a data set on the hub, write {hub.PREFIX}OWNER/NAME"
    return InputError(f"{path}: no such file. {(neighbours and suggest(path.name, neighbours)) or hint}".strip())
