import json

import pytest

from curricle_datasets.files.column_map import ColumnMap
from curricle_datasets.files.rows import Row
from curricle_datasets.settings import DatasetSettings


@pytest.fixture
def read():
    """Returns the map of some records, and their problems."""

    def read(records, shown=(), training=None, versions=None, **settings):
        rows = [Row(f"line {n}", json.loads(json.dumps(record))) for n, record in enumerate(records, 1)]
        given = DatasetSettings(name="file", path="d", **settings).under(versions).showing(tuple(shown))
        column_map = ColumnMap.find("d", rows, given, training=training)
        return column_map, [column_map.problem(row) for row in rows]

    return read
