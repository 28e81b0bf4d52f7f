"""Reads a row's ground truth and trace, and chooses the grader that suits them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from curricle_datasets.core.errors import InputError
from curricle_datasets.files.cells import decoded, scalar_text
from curricle_datasets.files.columns import TRUTH, Finder
from curricle_datasets.files.messages import with_thinking
from curricle_datasets.files.rows import Row
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.boxed import last_boxed
from curricle_datasets.graders.golds import as_text
from curricle_datasets.graders.reward import Reward
from curricle_datasets.problem import Problem

NO_GRADER = "none"


@dataclass(frozen=True)
class Answers:
    """Which columns hold a file's ground truths and traces."""

    answer: str | None
    trace: str | None
    boxed: bool = False
    """Whether the answer is the last box of the trace or the reply, as in MATH."""
    lists_in_text: bool = True
    """Whether a text such as `["1/2", "0.5"]` is a list. A user's reward gets such a text as it is."""

    @classmethod
    def find(
        cls, finder: Finder, keys: Mapping[str, str], asked: Sequence[Problem], grader: str | None, lists_in_text: bool
    ) -> Self:
        """Returns where a file's answers are. `asked` are some of its prompts, with their replies."""
        answer, trace, boxed = keys.get("answer"), keys.get("trace"), False
        if not answer and "answer" not in finder.named:
            replies = [own.completion for own in asked if own.completion]
            solutions = replies or [row.optional(trace) or "" for row in finder.sample if trace]
            if grader in ("math", "mathgap", "multiple_choice"):
                boxed = any(map(last_boxed, solutions))
            elif not grader and not replies:
                boxed = bool(solutions) and all(map(last_boxed, solutions))
        return cls(answer, trace, boxed, lists_in_text)

    def read(self, row: Row, reply: str | None = None) -> tuple[object, str | None]:
        """Returns a row's ground truth, which is text, a list, an object or None, and its trace."""
        trace = row.optional(self.trace) if self.trace else None
        truth = row.get(self.answer) if self.answer else None
        if self.boxed:
            truth = last_boxed(reply or trace or "") or None
        elif self.answer and not isinstance(truth, list | dict):
            truth = row.optional(self.answer)
            working, marked, final = (truth or "").rpartition("\n#### ")  # GSM8K's way of holding both.
            if marked:
                return final.strip(), trace or working.strip()
            if self.lists_in_text and re.match(r"""\[\s*['"]""", truth or ""):
                truth = decoded(truth)
        if trace is None and isinstance(steps := row.get("cot_repeat_steps"), list):
            trace = " ".join([row.text("cot_head"), *map(str, steps), row.text("cot_foot")])
        return truth, trace

    def as_reply(self, row: Row, letter: object = None) -> str:
        """Returns what SFT teaches where there is no grader to give it a form: the answer, after any trace."""
        assert self.answer
        truth = letter or row.get(self.answer)
        first = truth[0] if isinstance(truth, list) and truth else truth
        if not (reply := as_text(first) if isinstance(first, dict) else scalar_text(first)) or first == []:
            raise self.missing(row)
        trace = row.optional(self.trace) if self.trace else None
        return with_thinking(trace, reply) if trace else reply

    def missing(self, row: Row) -> InputError:
        """Returns the error for a row without the answer that its grader needs."""
        if self.boxed:
            return row.error("its solution has no \\boxed{} answer. For SFT without answers, set dataset.grader: none")
        return row.error(f"{self.answer!r} is empty" if self.answer in row else f"there is no {self.answer!r}")


def is_users(grader: str | None) -> bool:
    """Returns whether a grader is a user's reward, which gets any ground truth as it is."""
    return grader is not None and isinstance(GRADERS[grader].grade, Reward)


def infer_grader(
    sample: list[Row], problems: Sequence[Problem], answers: Answers, first_release: bool
) -> tuple[str, str]:
    """Returns the grader that suits a sample's answers, and why. Raises InputError if none does.

    `problems` are the sample's prompts.
    """
    if answers.boxed:
        return "math", "the answers are the boxes in the solutions"
    if not answers.answer:
        return NO_GRADER, "there are no answers, so SFT is evaluated by held-out loss"
    if answers.answer.endswith("solution_text_format"):
        return "knights_knaves", "the rows are Knights and Knaves puzzles"
    truths = [answers.read(row)[0] for row in sample]
    if "gt_action" in str(truths[0]):
        return "gui", "the answers are actions on a screen"
    own_prompts = bool(problems[0].messages)
    if own_prompts and TRUTH in sample[0]:
        return _of_verl(sample, truths), "the rows are in verl's schema, and name no ability but math"
    not_integer = _first_misfit("mathgap", sample, truths)
    if not not_integer and (first_release or not own_prompts):
        return "mathgap", "the answers are integers"
    if not not_integer and all(asks_for_tags(problem) for problem in problems):
        return "mathgap", "the answers are integers, and the prompts ask for <answer> tags"
    if own_prompts and all(re.fullmatch("[A-J]", str(truth)) for truth in truths):
        return "multiple_choice", "the answers are letters"
    if own_prompts and sum(map(_is_formula, truths)) * 2 > len(truths):
        return "math", "the answers are numbers or formulas, and the prompts are the data's own"
    if any(problem.completion for problem in problems):
        return NO_GRADER, "no built-in grader suits the answers, so SFT is evaluated by held-out loss"
    assert not_integer
    if truths[sample.index(not_integer[0])] is None:
        raise answers.missing(not_integer[0])
    raise not_integer[0].error(f"{not_integer[1]}. {other_graders()}")


def asks_for_tags(problem: Problem) -> bool:
    """Returns whether a problem's own prompt asks for the reply that the grader mathgap reads."""
    return any("<answer>" in content for _, content in problem.messages)


def other_graders() -> str:
    """Returns the sentences that end an error about answers which the default grader cannot read."""
    return (
        f"For other kinds of answer, set dataset.grader to one of: {', '.join(GRADERS.versions)}. "
        f"{NO_GRADER} is for SFT that teaches the answers as they are."
    )


def _of_verl(sample: list[Row], truths: list[object]) -> str:
    """Even integers get `math`, since these prompts are the data's own and do not ask for mathgap's tags."""
    for row, truth in zip(sample, truths, strict=True):
        if (ability := row.optional("ability") or "math").lower() != "math":
            raise row.error(f"the ability {ability!r} has no default grader. {other_graders()}")
        if isinstance(truth, dict):
            countdown = "" if GRADERS["countdown"].misfit(truth) else " countdown reads a target and numbers."
            raise row.error(
                f"the ground truth is an object with {', '.join(truth)[:80]}, which has no default grader. Set "
                f"dataset.grader to a reward of your own, which gets all of it.{countdown}"
            )
    return "math"


def _first_misfit(grader: str, sample: list[Row], truths: list[object]) -> tuple[Row, str] | None:
    reasons = ((row, GRADERS[grader].misfit(truth)) for row, truth in zip(sample, truths, strict=True))
    return next(((row, reason) for row, reason in reasons if reason), None)


def _is_formula(truth: object) -> bool:
    first = truth[0] if isinstance(truth, list) and truth else truth
    return bool(re.search(r"[\d\\]", str(first))) and not GRADERS["math"].misfit(truth)
