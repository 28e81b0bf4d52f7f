"""A problem, and the verdict on one answer to it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

from curricle_datasets.core.errors import InputError
from curricle_datasets.picture import Picture

METRIC_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,59}")


@dataclass(frozen=True)
class Problem:
    """One question with its gold answer. A task's generator returns one, and so does each row of a data file."""

    problem: str
    """The question's text, which takes the place of `{problem}` in the prompt's template."""
    answer: str
    """The gold answer, as the grader receives it. It is empty where the data has none."""
    trace: str | None = None
    """A worked solution, which SFT teaches."""
    difficulty: int = 0
    """The level, by which curricula choose problems and results are reported."""
    rating: float | None = None
    """Difficulty from 0 to 100, where the data has one. AdaRFT reads it."""
    messages: tuple[tuple[str, str], ...] = ()
    """The data's own prompt as (role, content) turns, used in place of the task's template and prefill."""
    rendered: bool = False
    """Whether the one message already holds chat markup, so no chat template is applied."""
    image: Picture | None = None
    """An image, shown first in the last user turn."""
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False, kw_only=True, repr=False)
    """Further values, which a reward gets by naming them. Of a file's row, only those that a reward names are kept."""
    prefill: str | None = field(default=None, kw_only=True)
    """The data's own opening of the model's turn, which follows `messages` and which the model continues."""
    completion: str | None = field(default=None, kw_only=True)
    """The reply that SFT teaches word for word, in place of the grader's form of the trace and the answer."""
    conversation: bool = field(default=False, kw_only=True)
    """Whether SFT teaches the assistant's turns among `messages` too. Otherwise they are only context."""
    shown: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    """The row's columns that `prompt.template` names, as (name, text) in order of name."""

    @property
    def stated(self) -> str:
        """The question's text, followed by that of the other columns that the model is shown."""
        return "\n".join([self.problem, *(text for _, text in self.shown if text != self.problem)])

    @property
    def asked(self) -> str:
        """The string that tells problems apart: all that is stated, and the image's key where there is one."""
        return asked_key(self.stated, self.image.key if self.image else None)

    @property
    def later_fields(self) -> list[object]:
        """What a problem's hash takes beyond the first release's fields. It is empty while none of them is set."""
        values = [self.prefill, self.completion, self.conversation, self.shown]
        return [] if values == [None, None, False, ()] else [values]


def asked_key(text: str, image_key: str | None) -> str:
    """Returns `Problem.asked` from the parts of a problem that a stored completion keeps."""
    return f"{text} {image_key}" if image_key else text


@dataclass(frozen=True)
class Grade:
    """A grader's verdict on one completion.

    Example:
        Grade(correct=True, format_ok=True, reward=1.0, metrics={"steps": 4})
    """

    correct: bool
    """Whether the answer is right. Its mean is `accuracy`."""
    format_ok: bool
    """Whether the completion has the form that was asked for. Its mean is `format_rate`."""
    reward: float
    """The score that RL maximises."""
    timed_out: bool = False
    """Whether grading was cut off at its time limit."""
    # By keyword only, so that a subclass's own fields keep their places.
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False, kw_only=True)
    """The grader's own numbers, by name. Each is averaged by difficulty, over the answers that have it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "metrics", checked_metrics(self.metrics))


def checked_metrics(metrics: object) -> dict[str, float]:
    """Returns a copy of a grade's metrics as floats. Raises InputError for a bad name or value."""
    if not isinstance(metrics, Mapping):
        raise InputError(f"Grade.metrics must map names to numbers, as in {{'steps': 4}}, not be {metrics!r:.60}")
    for name in metrics:
        if not isinstance(name, str) or not METRIC_NAME.fullmatch(name):
            raise InputError(
                f"Grade.metrics: {name!r:.80} cannot name a column. "
                "Use at most 60 letters, digits and underscores, beginning with a letter"
            )
    return {name: _finite(name, value) for name, value in metrics.items()}


def _finite(name: str, value: object) -> float:
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):  # an array, a tensor or a huge integer
        if isinstance(value, SupportsFloat) and not isinstance(value, str | bytes) and math.isfinite(value):
            return float(value)
    raise InputError(
        f"Grade.metrics: {name} is {value!r:.60}, not a finite number. Leave a metric out where an answer has none"
    )
