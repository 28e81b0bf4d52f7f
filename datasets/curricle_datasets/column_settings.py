"""Settings that say which column of a user's data holds what."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from curricle_datasets.core.section import MAX_LEVEL, AnyCase, Section, Text

AnswerForm = Literal["letter", "text", "index0", "index1"]
"""The ways in which an answer may pick one of a question's options."""


class Columns(Section):
    """The names of the columns in a user's file. For one that is unset, the usual names are looked for.

    Any but `problem` may be `none`, which reads no column for it.
    """

    problem: Text | None = None
    """The column with the problem's text, or with a list of chat messages."""
    answer: Text | None = None
    """The column with the gold answer, a list of accepted answers, or an object for a reward of one's own."""
    trace: Text | None = None
    """The column with the worked solution that SFT teaches, in the form that the grader asks for."""
    difficulty: Text | None = None
    """The column with the level: a whole number, a word, or a number for `bins`. Curricula and tables group by it."""
    rating: Text | None = None
    """The column with a difficulty score from 0 to 100, which AdaRFT reads."""
    image: Text | None = None
    """The column with the image or its path. `none` ignores the file's images."""
    completion: Text | None = None
    """The column with the reply that SFT teaches word for word."""
    options: Text | Annotated[tuple[Text, ...], Field(min_length=2, max_length=26)] | None = None
    """The column with a question's options, or a list of columns that hold one option each."""
    answer_is: Annotated[AnswerForm | None, AnyCase] = None
    """How the answer picks an option: by its `letter`, its `text`, or its place from 0 (`index0`) or 1 (`index1`).

    Unset, the one way that fits the rows.
    """
    levels: Annotated[tuple[Text, ...], Field(min_length=1, max_length=MAX_LEVEL)] | None = None
    """The words in the `difficulty` column, easiest first. The first is level 1. Unset, usual words are known."""
    bins: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_LEVEL - 1)] | None = None
    """The numbers in the `difficulty` column at which levels 2, 3 and so on begin. They fall for a pass rate."""

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.levels and self.bins:
            raise ValueError("columns.levels is for words and columns.bins for numbers; remove one")
        steps = list(pairwise(self.bins or ()))
        if not (all(a < b for a, b in steps) or all(a > b for a, b in steps)):
            raise ValueError("the numbers of columns.bins must all rise or all fall")
        return self
