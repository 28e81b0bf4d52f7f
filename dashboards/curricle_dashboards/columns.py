"""Builds Arrow tables whose fields say how to show them, so that any format can."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from curricle_dashboards.study import format_value

Row = dict[str, Any]
Hints = Mapping[str, str]

KEY: Hints = {"role": "key"}
"""Together, the keys say what a row is of."""
VALUE: Hints = {"role": "value"}
RATE: Hints = {"role": "value", "unit": "rate"}
TOKENS: Hints = {"role": "value", "unit": "tokens"}
NOTE: Hints = {}
MEASURES = {"accuracy": RATE, "response_length": TOKENS, "format_rate": RATE, "truncated_rate": RATE}
BEST = {"accuracy": "max", "format_rate": "max", "truncated_rate": "min"}


def array(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # an axis may mix numbers and words
        return pa.array([None if value is None else format_value(value) for value in values])


def assemble(columns: Mapping[str, tuple[pa.Array, Hints]]) -> pa.Table:
    fields = [pa.field(name, values.type, metadata=dict(hints) or None) for name, (values, hints) in columns.items()]
    return pa.Table.from_arrays([values for values, _ in columns.values()], schema=pa.schema(fields))


def from_rows(rows: Sequence[Row], columns: Mapping[str, Hints]) -> pa.Table:
    return assemble({name: (array([row.get(name) for row in rows]), hints) for name, hints in columns.items()})


def keys(names: Iterable[str]) -> dict[str, Hints]:
    return dict.fromkeys(names, KEY)


def with_bounds(name: str, hints: Hints) -> dict[str, Hints]:
    """A value's column, and those of its interval."""
    bound = {key: value for key, value in hints.items() if key != "best"} | {"bound": "yes"}
    return {name: hints, f"{name}_low": bound, f"{name}_high": bound}


def bounds_in(table: pa.Table) -> set[str]:
    """The ends of intervals. A name does not tell, since an axis or a benchmark may end in `_high` too."""
    return {field.name for field in table.schema if "bound" in hints_of(field)}


def hints_of(field: pa.Field) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
