"""Reads cells that hold more than one value, which a CSV file can only keep as text."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from curricle_datasets.files.rows import Row

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_MEMBER = re.compile(rf"""({_QUOTED}|\}})(\s+(?=['"{{]))?""", re.DOTALL)
"""A text or an object's end, and any space with which NumPy, in place of a comma, parts it from the next."""


def decoded(value: object) -> Any:
    """Returns the list or object that a text spells in JSON or as Python prints it, and any other value as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    text = _MEMBER.sub(lambda match: f"{match[1]}, " if match[2] else match[1], text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("error")  # an unknown escape, as in `\sqrt`, shows that Python did not print this
        if isinstance(literal := ast.literal_eval(text), list | dict):
            return literal
    return value


def scalar_text(value: object) -> str:
    """Returns a member of a list as trimmed text, with a whole number's `.0` dropped as `Row.text` drops it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return (
        ""
        if value is None or (isinstance(value, float) and math.isnan(value))
        else str(value).replace("\r\n", "\n").strip()
    )


def cell_text(row: Row, key: str) -> str:
    """Returns any cell as a prompt shows it: a list with a line for each member, and an object as JSON."""
    value = row.get(key)
    if not isinstance(value, list | dict):
        return row.optional(key) or ""
    return "\n".join(
        json.dumps(one, ensure_ascii=False, default=str) if isinstance(one, list | dict) else scalar_text(one)
        for one in (value if isinstance(value, list) else [value])
    )
