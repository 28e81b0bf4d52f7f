"""What the reader of each format yields, and how the names of columns are compared."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

Records = Iterator[tuple[str, Any]]
"""A file's records, each with its place for messages, such as `line 3`."""


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Returns a column's name in the form in which names are compared: ` Reasoning Trace` as `reasoning_trace`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())
