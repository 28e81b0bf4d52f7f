r"""Answers written as `\boxed{...}`."""

import re

from curricle_datasets.problem import Problem

BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]")
_WORD = re.compile(r"\w+")


def box_at(text: str, start: int) -> tuple[str, int] | None:
    """Returns what a box holds and where it ends, or None if it is never closed. `start` follows its command."""
    if not text.startswith("{", start):
        bare = _WORD.match(text, start)  # TeX allows `\boxed 2`, and MATH has a few.
        return (bare[0], bare.end()) if bare else None
    depth = 0
    for token in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return text[start + 1 : token.start()].strip(), token.end()
    return None


def last_boxed(text: str) -> str | None:
    """Returns what the last box holds, or None if there is no box or the last one is never closed."""
    boxes = list(BOX.finditer(text))
    return found[0] if boxes and (found := box_at(text, boxes[-1].end())) else None


def with_box(problem: Problem) -> str:
    """Returns a problem's trace, followed by its answer in a box."""
    return f"{problem.trace or ''}\nThe answer is $\\boxed{{{problem.answer}}}$.".lstrip()


def boxed_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, and a boxed answer unless one follows its thinking."""
    trace = problem.trace or ""
    return trace if last_boxed(trace.rpartition("</think>")[2]) else with_box(problem)
