"""Knights and Knaves: `level` people make one statement each, and exactly one assignment of roles fits."""

import re
from collections.abc import Sequence
from random import Random

from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, coin, distinct, pick
from curricle_datasets.tasks.logic import KNAVE, KNIGHT, Attempt, Retreat, Statement, search, unique_solution
from curricle_datasets.tasks.vocabulary import NAMES

PREAMBLE = "On an island, knights only tell the truth and knaves only lie, and everyone is one or the other."
VERBS = ("says", "claims", "declares", "insists", "answers", "adds")
CONNECTIVES = {"and": "{} and {}", "or": "{} or {}", "->": "if {} then {}", "<=>": "{} if and only if {}"}


def generate(level: int, rng: Random) -> Problem:
    """Returns a puzzle about `level` people, drawing their statements until they have exactly one solution."""
    solution = None
    while solution is None:
        statements = [_statement(rng, speaker, level) for speaker in range(level)]
        solution = unique_solution(statements)
    return puzzle(statements, solution, distinct(rng, NAMES, level), [pick(rng, VERBS) for _ in statements])


def puzzle(
    statements: Sequence[Statement], solution: Sequence[bool], names: Sequence[str], verbs: Sequence[str]
) -> Problem:
    """Returns the statements as a problem in words. Its trace tells of a depth-first search for the solution."""
    claims = [_spoken(statement, names) for statement in statements]
    speeches = [f'{name} {verb}: "{claim}".' for name, verb, claim in zip(names, verbs, claims, strict=True)]
    meeting = f"You meet {len(names)} islanders: {_listed(names)}."
    steps = [_told(step, names, claims) for step in search(statements)]
    return Problem(
        problem=" ".join([PREAMBLE, meeting, *speeches, "Who is a knight, and who is a knave?"]),
        answer="\n".join(f"({i + 1}) {name} is {_role(solution[i])}" for i, name in enumerate(names)),
        trace=" ".join(["Try a role for each person, and go back on a conflict.", *steps, "Every role fits."]),
        difficulty=len(names),
    )


def split_key(problem: Problem) -> str:
    """Returns the claims with numbers for names, so that a training puzzle never returns renamed in evaluation."""
    speeches = re.findall(r'(\w+) \w+: "(.*?)"', problem.problem)
    numbers = {name: str(number) for number, (name, _) in enumerate(speeches)}
    return ";".join(" ".join(numbers.get(word, word) for word in claim.split()) for _, claim in speeches)


def _atom(rng: Random, speaker: int, people: int) -> Statement:
    while True:
        atom = (KNIGHT if coin(rng) else KNAVE, between(rng, 0, people - 1))
        if atom != (KNAVE, speaker):  # Nobody can say "I am a knave".
            return atom


def _statement(rng: Random, speaker: int, people: int) -> Statement:
    form = pick(rng, ("atom", "not", *CONNECTIVES))
    first = second = _atom(rng, speaker, people)
    if form not in CONNECTIVES:
        return first if form == "atom" else (form, first)
    while second == first:
        second = _atom(rng, speaker, people)
    return (form, first, second)


def _role(knight: bool) -> str:
    return "a knight" if knight else "a knave"


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _spoken(statement: Statement, names: Sequence[str]) -> str:
    form, *parts = statement
    if form in CONNECTIVES:
        return CONNECTIVES[form].format(*(_spoken(part, names) for part in parts))
    if form == "not":
        return _spoken(parts[0], names).replace(" is ", " is not ")
    return f"{names[parts[0]]} is {_role(form == KNIGHT)}"


def _told(step: Attempt | Retreat, names: Sequence[str], claims: Sequence[str]) -> str:
    name = names[step.person]
    if isinstance(step, Retreat):
        return f"No role is left for {_listed([names[person] for person in step.spent])}, so go back to {name}."
    if step.blamed is None:
        truth = "true" if step.knight else "false"
        return f"Suppose {name} is {_role(step.knight)}, so it is {truth} that {claims[step.person]}."
    kind = "true" if step.blamed_is_knight else "false"
    return (
        f"{name} cannot be {_role(step.knight)}: that conflicts with "
        f"{names[step.blamed]}'s {kind} claim that {claims[step.blamed]}."
    )


KNIGHTS_KNAVES = GeneratedTask(
    generate=generate,
    grader="knights_knaves",
    levels=range(2, 16),
    train_levels=range(3, 7),
    eval_levels=range(3, 11),
    train_size=1024,
    split_key=split_key,
)
