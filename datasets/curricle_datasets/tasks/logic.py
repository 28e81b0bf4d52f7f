"""Statements about knights and knaves, and two ways to solve a puzzle made of them.

A statement is a nested tuple in the notation of the published puzzles: `("telling-truth", i)`,
`("lying", i)`, `("not", s)`, or one of `and`, `or`, `->` and `<=>` with two statements.
A set of worlds is an integer with one bit for each of the 2^n ways to assign roles.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

Statement = tuple[Any, ...]

KNIGHT, KNAVE = "telling-truth", "lying"


class Attempt(NamedTuple):
    """A step of the search, in which a role is tried. It stands, unless it contradicts the words of `blamed`."""

    person: int
    knight: bool
    blamed: int | None
    blamed_is_knight: bool = False


class Retreat(NamedTuple):
    """A step back: the `spent` people have no role left to try, so `person` is reconsidered."""

    spent: tuple[int, ...]
    person: int


@cache
def _knight_worlds(people: int) -> tuple[int, ...]:
    """Returns, for each person, the set of worlds in which that person is a knight."""
    worlds = []
    for person in range(people):
        # World w makes the person a knight if w has that bit set, so the set is alternating runs of ones and zeros.
        run = 2**person
        period = "1" * run + "0" * run
        worlds.append(int(period * (2**people // len(period)), 2))
    return tuple(worlds)


def _worlds(statement: Statement, knights: Sequence[int]) -> int:
    """Returns the set of worlds in which the statement holds. Bits beyond the last world are meaningless."""
    form, *parts = statement
    if form in (KNIGHT, KNAVE):
        return knights[parts[0]] if form == KNIGHT else ~knights[parts[0]]
    left = _worlds(parts[0], knights)
    if form == "not":
        return ~left
    right = _worlds(parts[1], knights)
    if form == "and":
        return left & right
    if form == "<=>":
        return ~(left ^ right)
    return (left if form == "or" else ~left) | right


def _mentioned(statement: Statement) -> Iterator[int]:
    for part in statement[1:]:
        yield from [part] if isinstance(part, int) else _mentioned(part)


def unique_solution(statements: Sequence[Statement]) -> list[bool] | None:
    """Returns whether each person is a knight, or None unless exactly one assignment fits."""
    knights = _knight_worlds(len(statements))
    fitting = (1 << 2 ** len(statements)) - 1
    for speaker, statement in zip(knights, statements, strict=True):
        fitting &= ~(speaker ^ _worlds(statement, knights))
    return [bool(fitting & worlds) for worlds in knights] if fitting.bit_count() == 1 else None


def search(statements: Sequence[Statement]) -> Iterator[Attempt | Retreat]:
    """Yields the steps of a depth-first search, knight before knave, up to the first solution. There must be one."""
    knights = _knight_worlds(len(statements))
    holds = [_worlds(statement, knights) for statement in statements]
    order = list(range(len(statements)))
    roles: dict[int, bool] = {}
    depth = 0
    while depth < len(order):
        person = order[depth]
        roles[person] = person not in roles
        possible = (1 << 2 ** len(statements)) - 1
        for assigned, knight in roles.items():
            possible &= knights[assigned] if knight else ~knights[assigned]
        refuted = [p for p in sorted(roles) if not possible & (holds[p] if roles[p] else ~holds[p])]
        if not refuted:
            yield Attempt(person, roles[person], None)
            depth += 1
            # The people just spoken of are the quickest to confirm or refute the assumption.
            spoken_of = [p for p in _mentioned(statements[person]) if p not in roles]
            order[depth:] = dict.fromkeys(spoken_of + order[depth:])
            continue
        yield Attempt(person, roles[person], refuted[0], roles[refuted[0]])
        spent = []
        while not roles[order[depth]]:
            spent.append(order[depth])
            del roles[order[depth]]
            depth -= 1
        if spent:
            yield Retreat(tuple(spent), order[depth])
