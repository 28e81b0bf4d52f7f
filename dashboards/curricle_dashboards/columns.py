"""Builds Arrow tables whose fields say how to show them, so that any format can."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from curricle_dashboards.study import MeasureInfo, format_value

Row = dict[str, Any]
Hints = Mapping[str, str]

KEY: Hints = {"role": "key"}
"""Together, the keys say what a row is of."""
VALUE: Hints = {"role": "value"}
RATE: Hints = {"role": "value", "unit": "rate"}
NOTE: Hints = {}
"""A note is neither a key nor a value: a count or a caveat."""


def value_hints(measure: MeasureInfo) -> Hints:
    """Returns the hints of a column that holds a measure."""
    return {"role": "value", "unit": measure.unit}


def array(values: Sequence[Any]) -> pa.Array:
    """Returns the values as an Arrow array, of text if they have no type in common."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # an axis may mix numbers and words
        return pa.array([None if value is None else format_value(value) for value in values])


def assemble(columns: Mapping[str, tuple[pa.Array, Hints]]) -> pa.Table:
    """Returns a table of these columns, with each one's hints in its field's metadata."""
    fields = [pa.field(name, values.type, metadata=dict(hints) or None) for name, (values, hints) in columns.items()]
    return pa.Table.from_arrays([values for values, _ in columns.values()], schema=pa.schema(fields))


def from_rows(rows: Sequence[Row], columns: Mapping[str, Hints]) -> pa.Table:
    """Returns a table of the named columns of some rows. A cell that a row lacks is null."""
    return assemble({name: (array([row.get(name) for row in rows]), hints) for name, hints in columns.items()})


def keys(names: Iterable[str]) -> dict[str, Hints]:
    """Returns the hints of these columns as keys."""
    return dict.fromkeys(names, KEY)


def with_bounds(name: str, hints: Hints) -> dict[str, Hints]:
    """Returns the hints of a value's column, and of `_low` and `_high`, the ends of its interval."""
    bound = {key: value for key, value in hints.items() if key != "best"} | {"bound": "yes"}
    return {name: hints, f"{name}_low": bound, f"{name}_high": bound}


def bounds_in(table: pa.Table) -> set[str]:
    """Returns the columns that are ends of intervals. A name does not tell, since an axis may end in `_high` too."""
    return {field.name for field in table.schema if "bound" in hints_of(field)}


def hints_of(field: pa.Field) -> dict[str, str]:
    """Returns the hints that `assemble` stored in a field."""
    return {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
