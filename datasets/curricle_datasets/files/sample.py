"""The rows from which it is decided how data is read: all of a small set, and a spread of a large one."""

from collections.abc import Iterable

from curricle_datasets.files.limits import size_of
from curricle_datasets.files.rows import Found, Row

SAMPLE_ROWS, SAMPLE_BYTES = 20_000, 16 * 2**20
"""The most that a sample holds, besides its rare rows. Data with more is large."""
FEW_VALUES = 128
"""A column with at most this many different short values has each of them in the sample."""
MAX_KINDS = 2000


def head(records: Iterable[Found]) -> tuple[list[Row], bool]:
    """Returns the first rows, and whether they are all."""
    rows, size = [], 0
    for found in records:
        rows.append(Row(*found))
        size += size_of(found[1])
        if len(rows) > SAMPLE_ROWS or size > SAMPLE_BYTES:
            return rows, False
    return rows, True


def spread(records: Iterable[Found]) -> list[Row]:
    """Returns evenly spaced rows, and the first row with each rare thing.

    Those are a column's kinds of value, blank and filled, and each value of a column that has few.
    """
    even: dict[int, Found] = {}
    stride, size = 1, 0
    kinds: dict[tuple[str, type, bool], tuple[int, Found]] = {}
    values: dict[str, dict[object, tuple[int, Found]] | None] = {}
    for number, found in enumerate(records):
        record = found[1]
        for name, value in record.items() if len(kinds) < MAX_KINDS else ():
            kinds.setdefault((name, type(value), bool(value)), (number, found))
            if _is_short(value) and (seen := values.setdefault(name, {})) is not None:
                seen.setdefault(value, (number, found))
                if len(seen) > FEW_VALUES:
                    values[name] = None
        if number % stride == 0:
            even[number] = found
            size += size_of(record)
            if len(even) > SAMPLE_ROWS or (size > SAMPLE_BYTES and len(even) > FEW_VALUES):
                stride *= 2
                even = {kept: own for kept, own in even.items() if kept % stride == 0}
                size = sum(size_of(own[1]) for own in even.values())
    even.update(first for seen in (kinds, *values.values()) if seen for first in seen.values())
    return [Row(*even[number]) for number in sorted(even)]


def _is_short(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= 40)
