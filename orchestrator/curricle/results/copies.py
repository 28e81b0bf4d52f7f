"""Counts the copies of a problem as one, in evaluations that asked it several times."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from curricle.results.gui import asked
from curricle_datasets.core.hashing import digest
from curricle_datasets.files.splits import wording
from curricle_datasets.problem import Problem

IDENTIFYING = ("index", "difficulty", "problem", "answer", "image")


@dataclass(frozen=True)
class Distinct:
    """The distinct problems of an evaluation set."""

    names: dict[int, str]
    """A name for those of each difficulty, equal wherever the same ones were asked."""
    sizes: dict[int, int]
    firsts: pa.Array | None
    """The `index` of each one's first copy, or None if there are no copies."""

    @classmethod
    def of(cls, answers: pa.Table) -> Self:
        """Returns the distinct problems in the `IDENTIFYING` columns of an evaluation's completions.

        Copies have the same level, wording, image and answer.
        """
        rows = {row["index"]: row for row in answers.to_pylist()}
        levels: dict[int, dict[tuple[str, str], int]] = defaultdict(dict)
        for index, row in rows.items():
            levels[row["difficulty"]].setdefault((wording(Problem(asked(row), row["answer"])), row["answer"]), index)
        firsts = [index for own in levels.values() for index in own.values()]
        return cls(
            {level: digest([text for text, _ in own]) for level, own in levels.items()},
            {level: len(own) for level, own in levels.items()},
            pa.array(firsts, pa.int64()) if len(firsts) < len(rows) else None,
        )

    def without_copies(self, answers: pa.Table) -> pa.Table:
        """Returns the rows of each problem's first copy. Sampling seeds follow the problem, so the rest repeat them."""
        return answers if self.firsts is None else answers.filter(pc.is_in(answers["index"], self.firsts))
