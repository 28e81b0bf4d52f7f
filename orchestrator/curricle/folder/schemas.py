"""What the orchestrator's records must hold to count as whole. They may hold more."""

from typing import Any

from pydantic import BaseModel, Field

HASH_NAME = r"([0-9a-f]{16})\.json"
"""The name of a record in sweeps/ or pins/."""
NUMBER = r"[1-9][0-9]*"


class FormatSchema(BaseModel):
    """The part of the header that every format has."""

    format: int


class HeaderSchema(FormatSchema):
    """The header of a folder of today's format."""

    id: str


class RunSchema(BaseModel):
    """The record of one run."""

    time: float
    sweep: str = Field(pattern=r"^[0-9a-f]{16}$")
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


class OutcomeSchema(BaseModel):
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


class DecisionSchema(BaseModel):
    """A decision of successive halving."""

    scores: dict[str, float]
    stopped: list[str]


class LeaseSchema(BaseModel):
    """The process that holds a lease."""

    purpose: str
    run: int | None
    host: str
    pid: int = Field(gt=0)
    created: float
    space: str


EVENTS: dict[str, tuple[str, type[BaseModel]]] = {
    "started": (NUMBER, StartSchema),
    "ended": (NUMBER, OutcomeSchema),
    "failed": ("[0-9a-f]+", FailureSchema),
    "halted": ("[0-9a-f]+", FailureSchema),
}
"""Each kind of a run's events, with the pattern of their names."""
