"""Tokens for a set of problems of any size. Those of a large set are made when a batch needs them."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, overload

from curricle_datasets.files.stored import StoredProblems, longest, only
from curricle_datasets.problem import Problem

T = TypeVar("T")

BATCH = 256
"""How many problems of a large set are tokenized at a time."""


class OnDemand(Sequence[T], Generic[T]):
    """What a function makes of each problem, worked out when it is asked for."""

    def __init__(self, problems: Sequence[Problem], make: Callable[[Sequence[Problem]], Sequence[T]]) -> None:
        self._problems, self._make = problems, make
        self._latest: dict[int, T] = {}

    def __len__(self) -> int:
        return len(self._problems)

    @overload
    def __getitem__(self, position: int) -> T: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[T]: ...
    def __getitem__(self, position: int | slice) -> T | Sequence[T]:
        if isinstance(position, slice):
            return OnDemand(self._problems[position], self._make)
        if position not in self._latest:  # each response of a group asks for the same prompt
            if len(self._latest) >= BATCH:
                self._latest.clear()
            self._latest[position] = self._make([self._problems[position]])[0]
        return self._latest[position]


def for_each(problems: Sequence[Problem], make: Callable[[Sequence[Problem]], Sequence[T]]) -> Sequence[T]:
    """Returns `make(problems)`. Of a large set, only the longest are made now, so that one too long fails at once."""
    if not isinstance(problems, StoredProblems):
        return make(problems)
    for position in longest(problems, 32):
        make([problems[position]])
    return OnDemand(problems, make)


def passing(problems: Sequence[Problem], test: Callable[[list[Problem]], list[bool]]) -> Sequence[Problem]:
    """Returns the problems that pass a test, which is given a batch at a time."""
    batches = (list(problems[start : start + BATCH]) for start in range(0, len(problems), BATCH))
    return only(problems, [position for position, ok in enumerate(ok for own in batches for ok in test(own)) if ok])
