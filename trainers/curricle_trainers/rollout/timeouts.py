"""Fails a job whose grades mostly time out, since its rewards and accuracies would mean nothing."""

from dataclasses import dataclass, field

from curricle_datasets.problem import Grade
from curricle_trainers.runtime import TrainingError

WINDOW = 16
"""The fewest grades after which the count may start afresh. Smaller batches are counted together."""
EARLY_TIMEOUTS, EARLY_PROBLEMS = 8, 4
"""The timeouts, and the problems among them, that it takes to give up mid-batch: each timeout is a long wait."""


@dataclass
class Timeouts:
    """A count of one grader's recent grades. One hard problem is no fault of the grader's, even in a tiny batch."""

    grader: str
    graded: int = 0
    timed_out: int = 0
    problems: set[int] = field(default_factory=set)
    """The indices of the problems with an answer that timed out."""

    def count(self, problem: int, grade: Grade) -> None:
        """Counts a grade for the verdict at the batch's end."""
        self.graded += 1
        if grade.timed_out:
            self.timed_out += 1
            self.problems.add(problem)

    def add(self, problem: int, grade: Grade) -> None:
        """Counts a grade as it arrives. Raises TrainingError once the rest of the batch is not worth waiting for."""
        self.count(problem, grade)
        if self.timed_out >= EARLY_TIMEOUTS and len(self.problems) >= EARLY_PROBLEMS:
            self._refuse_if_most()

    def end_batch(self) -> None:
        """Raises TrainingError if most grades timed out, on more than one problem or in several batches' worth."""
        if len(self.problems) > 1 or self.timed_out > 2 * WINDOW:
            self._refuse_if_most()
        if self.graded >= WINDOW and 2 * self.timed_out <= self.graded:
            self.graded, self.timed_out, self.problems = 0, 0, set()

    def _refuse_if_most(self) -> None:
        if 2 * self.timed_out > self.graded:
            raise TrainingError(
                f"grader {self.grader} timed out or crashed on {self.timed_out} of {self.graded} answers, so its "
                "rewards would mean nothing. Raise dataset.grader_timeout or make it faster, and have it load what "
                "it needs in its `setup`"
            )
