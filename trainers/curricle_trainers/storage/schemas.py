"""What the trainers' records must hold to count as whole. They may hold more."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator


class StepSchema(BaseModel):
    """The metrics of one training step."""

    time: float
    metrics: dict[str, float | bool | None]


class ResponseSchema(BaseModel):
    """One training response, with its grade."""

    completion: str
    response_length: int
    truncated: bool
    correct: bool
    format_ok: bool
    reward: float
    timed_out: bool
    metrics: dict[str, float]


class GroupSchema(BaseModel):
    """The responses to one training prompt."""

    group: int
    """The prompt's place among those that the step sampled."""
    difficulty: int
    problem: str
    answer: str
    responses: list[ResponseSchema]


class RolloutsSchema(BaseModel):
    """The sample of one training step's rollouts."""

    groups: list[GroupSchema]


class LevelSchema(BaseModel):
    """One difficulty's figures in an evaluation's summary."""

    difficulty: int
    n: int
    accuracy: float
    response_length: float
    format_rate: float
    truncated_rate: float


class LossSchema(BaseModel):
    """One difficulty's figures in the summary of an evaluation that has no grader."""

    difficulty: int
    n: int
    held_out_loss: float


class SummarySchema(BaseModel):
    """The summary of an evaluation."""

    time: float
    samples: int
    levels: list[LevelSchema] | list[LossSchema]


class MarkerSchema(BaseModel):
    """The record that marks a checkpoint as finished."""

    attempt: str = Field(pattern=r"^[\w-]+$")
    files: dict[str, int]
    scalars: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _can_be_loaded(self) -> Self:
        if self.files and self.scalars is None:
            raise ValueError("the files cannot be loaded without their scalars")
        return self
