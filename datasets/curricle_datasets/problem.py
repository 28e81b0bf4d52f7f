"""A problem, and the verdict on one answer to it."""

from dataclasses import dataclass

from curricle_datasets.picture import Picture


@dataclass(frozen=True)
class Problem:
    problem: str
    answer: str
    trace: str | None = None
    difficulty: int = 0
    rating: float | None = None
    """Difficulty from 0 to 100, where the data has one. AdaRFT reads it."""
    messages: tuple[tuple[str, str], ...] = ()
    """The data's own prompt as (role, content) turns, used in place of the task's template and prefill."""
    rendered: bool = False
    """The one message already holds chat markup, so no chat template is applied."""
    image: Picture | None = None
    """Shown first in the last user turn."""

    @property
    def asked(self) -> str:
        """Tells problems apart: the text, and the image's key where there is one."""
        return f"{self.problem} {self.image.key}" if self.image else self.problem


@dataclass(frozen=True)
class Grade:
    correct: bool
    format_ok: bool
    reward: float
    timed_out: bool = False
