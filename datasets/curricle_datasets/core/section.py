"""The base of every section of settings, and value types that read what people type."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_LEVEL = 1000


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys. The docstring under a field is its description.

    A default may never change: ids hash only the values that differ from their defaults.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _scalar_is_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) and "name" in cls.model_fields else value

    def non_default(self, *keys: str) -> dict[str, Any]:
        """Returns the values that differ from their defaults, as JSON; only those of `keys`, if given."""
        return self.model_dump(mode="json", exclude_defaults=True, include=set(keys) or None)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _fraction(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", value)):
        return float(f"{match[1]}e-2")
    return _number(value)


def _levels(value: Any) -> tuple[int, ...]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    levels: set[int] = set()
    for part in parts:
        match = re.fullmatch(r"\s*(\d+)\s*(?:(?:-|\N{EN DASH}|\.\.)\s*(\d+)\s*)?", str(part))
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_LEVEL:
            raise ValueError(f"expected levels from 0 to {MAX_LEVEL}, such as 3, 1-5 or [1, 2, 4]")
        levels.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not levels:
        raise ValueError("expected at least one level")
    return tuple(sorted(levels))


def spell_levels(levels: tuple[int, ...] | list[int]) -> str:
    """Returns sorted levels as a user would type them: (1, 2, 3, 7) as `1-3,7`."""
    starts = [level for level in levels if level - 1 not in levels]
    ends = [level for level in levels if level + 1 not in levels]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else _number(value)


Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)]
"""A fraction from 0 to 1, which may be typed as a percentage."""
Levels = Annotated[tuple[int, ...], BeforeValidator(_levels)]
"""Difficulty levels, sorted. They may be typed as 3, `1-5` or [1, 2, 4]."""
Text = Annotated[str, Field(min_length=1)]
AnyCase = BeforeValidator(_keyword)
"""Lets a keyword be typed in any case."""


AUTO_IS_UNSET = BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)
"""Reads `auto` as None."""
