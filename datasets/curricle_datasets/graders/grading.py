"""How one set of problems is graded: its grader, any further rewards with their weights, and their options."""

import re
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from pydantic_core import to_jsonable_python

from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.core.registry import Versions
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.graders.golds import accepted
from curricle_datasets.graders.reward import Reward
from curricle_datasets.graders.sandbox import TIMEOUT_SECONDS, GraderSandbox
from curricle_datasets.problem import Grade, Problem

ALWAYS_GIVEN = ("problem", "response_length")
"""What a reward may name on any data, and which no column replaces."""
PROBLEM_FIELDS = ("difficulty", "trace")
"""The fields of a `Problem` that a reward gets by name where the row has no such column."""


class GradingSettings(Protocol):
    """The settings of a data set or benchmark that shape its rewards."""

    @property
    def rewards(self) -> Mapping[str, float] | None: ...
    @property
    def grader_options(self) -> Mapping[str, Any] | None: ...
    @property
    def grader_timeout(self) -> float | None: ...
    @property
    def versions(self) -> Versions | None: ...


@dataclass(frozen=True)
class Term:
    """One reward of a weighted sum."""

    grader: str
    """Its name in GRADERS, which may carry a version."""
    weight: float
    options: dict[str, Any]
    needs: tuple[str, ...]
    """The names that it takes from a problem's row."""


@dataclass(frozen=True)
class PendingGrade:
    """A completion's grade while its rewards are being computed."""

    terms: tuple[Term, ...]
    parts: list[list[Future[Grade]]]
    """For each reward, its grade against each accepted answer."""

    def result(self) -> Grade:
        """Returns the first reward's verdict with the weighted sum of all, each of which is also a metric."""
        grades = [max((one.result() for one in part), key=lambda own: (own.correct, own.reward)) for part in self.parts]
        first = grades[0]
        if len(grades) == 1 and self.terms[0].weight == 1:
            return first
        metrics, total = dict(first.metrics), 0.0
        for place, (term, grade) in enumerate(zip(self.terms, grades, strict=True)):
            prefix = _metric_prefix(term.grader)
            value = float(grade.reward)
            if grade.timed_out and term.weight < 0:  # the worst outcome of a penalty is its highest value
                value = GRADERS[term.grader].reward_range[1]
            total += term.weight * value
            if place:
                metrics |= {f"{prefix}_{name}": own for name, own in grade.metrics.items()}
            metrics[f"{prefix}_score"] = value
        timed_out = any(grade.timed_out for grade in grades)
        return Grade(first.correct, first.format_ok, total, timed_out, metrics=metrics)


@dataclass(frozen=True)
class Grading:
    """The rewards of a set of problems. The first is its grader, which sets the prompt, the verdict and the range."""

    terms: tuple[Term, ...]
    timeout: float = TIMEOUT_SECONDS

    @classmethod
    def of(cls, grader: str, settings: GradingSettings, section: str = "dataset") -> Self:
        """Returns the grading that settings ask for. `section` begins the names of those settings in errors."""
        given, weights = settings.grader_options or {}, {grader: 1.0}
        for name, weight in sorted((settings.rewards or {}).items()):
            try:
                weights[GRADERS.canonical(name)] = weight
            except InputError as error:
                raise InputError(f"{section}.rewards: {error}") from None
        terms, rewards = [], []
        for name in [grader, *sorted(weights.keys() - {grader})]:
            versioned, options, needs = GRADERS.at(name, settings.versions), {}, []
            if isinstance(reward := GRADERS[versioned].grade, Reward):
                options = reward.checked(given, f"{section}.grader_options")
                needs = reward.needs(options)
                rewards.append(reward)
            terms.append(Term(versioned, weights[name], options, tuple(needs)))
        for option in given:
            if not any(reward.takes(option) for reward in rewards):
                known = [name for reward in rewards for name in reward.parameters]
                hint = suggest(option, known) or "Remove it, or set it by a rule for the rewards that do."
                raise InputError(
                    f"{section}.grader_options.{option}: {' or '.join(weights)} takes no such option. {hint}"
                )
        return cls(tuple(terms), settings.grader_timeout or TIMEOUT_SECONDS)

    @property
    def grader(self) -> str:
        """The name of the first reward."""
        return self.terms[0].grader

    @property
    def names(self) -> str:
        """The names of all its rewards, for messages."""
        return " or ".join(term.grader for term in self.terms)

    @property
    def needs_answer(self) -> bool:
        """Whether any of its rewards needs a gold answer."""
        return any(GRADERS[term.grader].needs_answer for term in self.terms)

    @property
    def needs(self) -> list[str]:
        """The names that its rewards take from a problem's row."""
        return sorted({name for term in self.terms for name in term.needs})

    def require(self, columns: Collection[str], where: str) -> None:
        """Raises InputError if a reward names something that is not among these columns of the data `where`."""
        known = dict.fromkeys([*ALWAYS_GIVEN, "difficulty", *columns])
        for term in self.terms:
            if missing := [name for name in term.needs if name.lower() not in known]:
                raise InputError(
                    f"the reward {term.grader} names {missing[0]!r}, and {where} has no such column. It has: "
                    f"{', '.join(name[:40] for name in list(known)[:30])}. If it is an option, give it a default or "
                    f"set grader_options.{missing[0]}"
                )

    def identity(self) -> list[object]:
        """Returns what ids hash beside the grader's version. It is empty for one grader with no options."""
        if len(self.terms) == 1 and self.terms[0].weight == 1 and not self.terms[0].options:
            return []
        return [
            [term.grader.partition("@")[0], GRADERS.version(term.grader), term.weight, to_jsonable_python(term.options)]
            for term in self.terms
        ]

    def submit(
        self, sandbox: GraderSandbox, problem: Problem, completion: str, truncated: bool, response_length: int | None
    ) -> PendingGrade:
        """Starts grading one completion, of `response_length` tokens. A mixture's problem has a grading of its own."""
        terms = problem.grading.terms if isinstance(problem, SourcedProblem) else self.terms
        row = {name: getattr(problem, name) for name in PROBLEM_FIELDS} | dict(problem.columns)
        row |= {"problem": problem.problem, "response_length": response_length}
        sandbox.timeout = self.timeout
        parts = []
        for term in terms:
            arguments = {name: row.get(name, row.get(name.lower())) for name in term.needs} | term.options
            further = [arguments] if arguments else []
            whole = isinstance(GRADERS[term.grader].grade, Reward)
            golds = [problem.answer] if whole else accepted(problem.answer)
            parts.append([sandbox.submit(term.grader, completion, gold, truncated, *further) for gold in golds])
        return PendingGrade(terms, parts)


@dataclass(frozen=True)
class SourcedProblem(Problem):
    """A problem of a mixture, which is prompted and graded as in its source."""

    grading: Grading = field(kw_only=True, hash=False)


def grader_for(problem: Problem, default: Grader) -> Grader:
    """Returns the grader of a problem's source in a mixture, and `default` for any other problem."""
    return GRADERS[problem.grading.grader] if isinstance(problem, SourcedProblem) else default


def _metric_prefix(grader: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", grader.partition("@")[0])[:30]
    return name if name[0].isalpha() else f"r{name}"
