"""Second copies, under spare/, of the small records that nothing else could restore: the header, runs and pins."""

from pathlib import Path

from pydantic import BaseModel

from curricle_trainers.storage.files import Record, names_like, read_json, write_json
from curricle_trainers.storage.layout import spare_path


def write_with_spare(root: Path, name: str, record: Record) -> None:
    """Writes a record at `name` within the sweep folder `root`, and then its spare."""
    write_json(root / name, record)
    write_json(spare_path(root, root / name), record)


def read_with_spare(root: Path, name: str, schema: type[BaseModel]) -> Record | None:
    """Returns a record, or its spare if it is missing or damaged, or None if both are."""
    return read_json(root / name, schema) or read_json(spare_path(root, root / name), schema)


def names_with_spares(root: Path, part: str, pattern: str) -> list[str]:
    """Returns the sorted names that match `pattern` in a part of the folder or among that part's spares."""
    return sorted({*names_like(root / part, pattern), *names_like(spare_path(root, root / part), pattern)})
