"""A state is named by its history, so trials that begin with the same computation share it."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from curricle_datasets.core.hashing import digest


def state_name(segment: str, step: int) -> str:
    """Returns the name under which a state's checkpoint, metrics and evaluations are stored."""
    return f"{segment}-{step}"


@dataclass(frozen=True)
class History:
    """The states of one trial. State k is the one after k steps."""

    origin: str
    """State 0: the model as published, or the end of a warm start."""
    segments: tuple[tuple[str, int], ...]
    """(name, last step) of each run of steps under one rule. A name hashes the rule and the state before."""

    @classmethod
    def chain(cls, origin: str, invariants: object, rules: Iterable[tuple[int, object]]) -> Self:
        """Returns the history that starts at `origin` and follows each (last step, rule) in turn."""
        segments, state = [], origin
        for end, rule in rules:
            name = digest(state, invariants, rule)
            segments.append((name, end))
            state = state_name(name, end)
        return cls(origin, tuple(segments))

    @property
    def steps(self) -> int:
        return self.segments[-1][1] if self.segments else 0

    @property
    def final(self) -> str:
        """The name of the last state."""
        return self.state(self.steps)

    def state(self, step: int) -> str:
        """Returns the name of the state after `step` steps."""
        if step == 0:
            return self.origin
        return state_name(self.segments[bisect_left(self.segments, step, key=lambda s: s[1])][0], step)

    def until(self, step: int) -> "History":
        """Returns the history of the first `step` steps, of which there must be at least one."""
        index = bisect_left(self.segments, step, key=lambda segment: segment[1])
        return History(self.origin, (*self.segments[:index], (self.segments[index][0], step)))

    def stored_steps(self, stored: dict[str, list[int]]) -> Iterator[int]:
        """Yields, in order, the steps whose states are in `stored`, which holds sorted steps by segment."""
        for name, end in self.segments:
            yield from (step for step in stored.get(name, ()) if step <= end)
