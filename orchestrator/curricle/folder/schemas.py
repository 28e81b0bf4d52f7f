"""What the orchestrator's records must hold to count as whole. They may hold more."""

from typing import Any

from pydantic import BaseModel, Field

from curricle_trainers.storage import layout

HASH_NAME = rf"({layout.HASH_PATTERN})\.json"
"""The name of a record in sweeps/ or pins/."""


class FormatSchema(BaseModel):
    """The part of the header that every format has."""

    format: int


class HeaderSchema(FormatSchema):
    """The header of a folder of today's format."""

    id: str


class RunSchema(BaseModel):
    """The record of one run."""

    time: float
    sweep: str = Field(pattern=rf"^{layout.HASH_PATTERN}$")
    selected: list[str] | None
    directory: str
    relative_directory: str | None
    versions: dict[str, str]


class SweepSchema(BaseModel):
    """A sweep as it was run."""

    file: str
    document: dict[str, Any] = Field(min_length=1)
    overridden: list[str]
    extensions: list[dict[str, Any]]
    files: dict[str, str]
    trials: list[dict[str, Any]] = Field(min_length=1)


class StartSchema(BaseModel):
    """The event of a job's start."""

    time: float
    trials: list[str]


class EndSchema(BaseModel):
    """The event of a job's end."""

    outcome: str


class FailureSchema(BaseModel):
    """The reason why a trial failed or was halted."""

    error: str
    log: str | None = None


class PinSchema(BaseModel):
    """A model's pin."""

    model: str
    revision: str
    engine: str
    precision: str


class LeaseSchema(BaseModel):
    """The process that holds a lease."""

    purpose: str
    run: int | None
    host: str
    pid: int = Field(gt=0)
    created: float
    space: str


EVENTS: dict[str, tuple[str, type[BaseModel]]] = {
    layout.STARTED: (layout.NUMBER_PATTERN, StartSchema),
    layout.ENDED: (layout.NUMBER_PATTERN, EndSchema),
    layout.FAILED: ("[0-9a-f]+", FailureSchema),
    layout.HALTED: ("[0-9a-f]+", FailureSchema),
}
"""Each kind of a run's events, with the pattern of their names and their schema."""
