"""A problem set's prompt with the problem left open, which is what a model card shows."""

from dataclasses import dataclass, replace

from curricle_datasets.problem import Problem
from curricle_trainers.data.problems import ProblemSet

OPEN = "{problem}"
"""What stands in a prompt for the problem's text."""
COMPARED = 64
"""Prompts compared, at even spaces through the set, to tell whether they share one wording."""


@dataclass(frozen=True)
class Wording:
    """How problems are put to a model. Checkpoints hold it as JSON, so it can be read without a task's plugin."""

    messages: list[dict[str, str]]
    prefill: str
    text: str
    """The messages after any chat template, followed by the prefill."""
    opening: list[int]
    """The tokens that go before those of `text`: a BOS, or none."""
    has_image: bool
    varies: bool
    """Whether some problems are worded otherwise, by the data's own messages or by an image's size."""


def wording_of(data: ProblemSet) -> Wording:
    """Returns the wording of the set's first problem."""
    renderer, stride = data.renderer, max(1, len(data.problems) // COMPARED)
    first, *others = map(_left_open, data.problems[::stride])
    text = renderer.text(first)
    messages, prefill = renderer.turns(first)
    varies = any(renderer.text(other) != text for other in others)
    return Wording(messages, prefill, text, list(renderer.opening(first)), bool(first.image), varies)


def _left_open(problem: Problem) -> Problem:
    """Returns the problem with OPEN for its text, also at the last place where its own messages quote it."""
    messages = list(problem.messages)
    if problem.completion is not None and messages:  # a training conversation is no wording, and may be private
        messages = [*(turn for turn in messages[:1] if turn[0] == "system"), ("user", problem.problem)]
    for i, (role, content) in reversed(list(enumerate(messages))):
        if problem.problem and problem.problem in content and role != "assistant":
            before, _, after = content.rpartition(problem.problem)
            messages[i] = role, before + OPEN + after
            break
    shown = tuple((name, OPEN if text == problem.problem else f"{{{name}}}") for name, text in problem.shown)
    return replace(problem, problem=OPEN, messages=tuple(messages), shown=shown)
