"""How much data may be read. Sizes are those in memory, after any decompression."""

from curricle_datasets.core.errors import InputError

MAX_ROWS = 50_000_000
MAX_BYTES = 64 * 2**30
"""The most data in the columns that are in use."""
MAX_HELD_BYTES = 4 * 2**30
"""The most data that is kept in memory all at once, and not in the cache."""
MAX_ROW_BYTES = 256 * 2**20
MAX_FILES = 100_000


def size_of(value: object) -> int:
    """Returns about how many bytes the text and the numbers in a value take."""
    if isinstance(value, str | bytes):
        return len(value) + 8
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    return sum(map(size_of, value)) if isinstance(value, list | tuple) else 8


def check_size(name: object, rows: int = 0, size: float = 0, held: int = 0) -> None:
    """Raises InputError if the data so named is past a limit. `held` is the part of its `size` that stays in memory."""
    if rows > MAX_ROWS:
        raise InputError(f"{name}: more rows than the limit of {MAX_ROWS:,}. Name only some of its shards")
    for found, limit in (size, MAX_BYTES), (held, MAX_HELD_BYTES):
        if found > limit:
            raise InputError(f"{name}: the data in use takes more than the limit of {limit >> 30} GiB in memory")


def row_too_large(place: str) -> InputError:
    """Returns the error for a row that is past MAX_ROW_BYTES."""
    return InputError(f"{place}: one row takes more than the limit of {MAX_ROW_BYTES >> 20} MiB")
