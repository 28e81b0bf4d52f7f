"""Problems in a file of the cache, read one at a time, and the index by which they are chosen without being read."""

import os
import pickle
import struct
import weakref
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, overload

import numpy as np
from numpy.typing import NDArray

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.files.splits import columns_digest, row_digest, wording
from curricle_datasets.problem import Problem

FIELDS = {
    "place": "Q",  # where the problem is: its offset in the file, or its position in a list
    "wording": "Q",  # the hashes of its wording, ...
    "reply": "Q",  # of its answer with any completion,
    "row": "Q",  # of all of it but its kept columns,
    "columns": "Q",  # and of those, or 0
    "asked": "I",  # the characters of its prompt
    "taught": "I",  # and of its solution
    "level": "H",
    "traced": "?",
    "rated": "?",
}
ENTRY = struct.Struct("<" + "".join(FIELDS.values()))
INDEX = np.dtype([(name, f"<{code}") for name, code in FIELDS.items()])
Index = NDArray[Any]
"""An array of INDEX, with an entry for each of some problems."""
HEADER = struct.Struct("<II")
"""What precedes a problem in the file: its size and its checksum."""


def wording_hash(problem: Problem) -> int:
    """Returns what an index holds in place of a problem's wording."""
    return int(digest(wording(problem)), 16)


def entry(problem: Problem, place: int) -> bytes:
    """Returns a problem's entry in an index."""
    hashes = digest(problem.answer, problem.completion), row_digest(problem), columns_digest(problem) or "0"
    asked = sum(len(text) for _, text in problem.messages) or len(problem.stated)
    solution = problem.trace if problem.completion is None else problem.completion
    taught, traced, rated = len(solution or problem.answer), solution is not None, problem.rating is not None
    numbers = (int(text, 16) for text in hashes)
    return ENTRY.pack(place, wording_hash(problem), *numbers, asked, taught, problem.difficulty, traced, rated)


def store(file: IO[bytes], problem: Problem) -> int:
    """Appends a problem to a file, and returns the bytes that it takes there."""
    content = pickle.dumps(problem, pickle.HIGHEST_PROTOCOL)
    return file.write(HEADER.pack(len(content), zlib.crc32(content)) + content)


class ProblemFile:
    """A file that `store` wrote. It stays readable if the cache is emptied meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, place: int) -> Problem:
        size, checksum = HEADER.unpack(os.pread(self._descriptor, HEADER.size, place).ljust(HEADER.size))
        content = os.pread(self._descriptor, size, place + HEADER.size)
        if not content or zlib.crc32(content) != checksum:
            self.path.unlink(missing_ok=True)
            raise InputError(
                f"{self.path} in the cache was damaged. It has been removed, so the next run makes it anew"
            )
        return pickle.loads(content)


class StoredProblems(Sequence[Problem]):
    """Some of a file's problems. Memory holds only their index."""

    def __init__(self, file: ProblemFile, index: Index) -> None:
        self.file, self.entries = file, index

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, position: int) -> Problem: ...
    @overload
    def __getitem__(self, position: slice) -> "StoredProblems": ...
    def __getitem__(self, position: int | slice) -> "Problem | StoredProblems":
        if isinstance(position, slice):
            return StoredProblems(self.file, self.entries[position])
        return self.file[int(self.entries["place"][position])]


def levels_of(problems: Sequence[Problem]) -> list[int]:
    """Returns each problem's level. Like the functions below, it reads no stored problem."""
    if isinstance(problems, StoredProblems):
        return problems.entries["level"].tolist()
    return [problem.difficulty for problem in problems]


def only(problems: Sequence[Problem], positions: Sequence[int]) -> Sequence[Problem]:
    """Returns the problems at some positions."""
    if isinstance(problems, StoredProblems):
        return StoredProblems(problems.file, problems.entries[np.array(positions, dtype=int)])
    return [problems[position] for position in positions]


def longest(problems: StoredProblems, count: int) -> list[int]:
    """Returns the positions of the `count` longest prompts, and of the `count` longest with their solutions."""
    index = problems.entries
    sizes = index["asked"], index["asked"] + index["taught"]
    return np.unique(np.concatenate([np.argsort(size)[-count:] for size in sizes])).tolist()


def count_shared(problems: Sequence[Problem], others: Sequence[Sequence[Problem]]) -> int:
    """Returns how many of the problems have the wording of one in any of the other sets."""
    own, *known = (
        part.entries["wording"] if isinstance(part, StoredProblems) else np.fromiter(map(wording_hash, part), "u8")
        for part in (problems, *others)
    )
    return int(np.isin(own, np.concatenate(known)).sum())
