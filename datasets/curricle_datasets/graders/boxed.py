r"""Answers written as `\boxed{...}`."""

import re

from curricle_datasets.problem import Problem


def last_boxed(text: str) -> str | None:
    """Returns what the last box holds, or None if there is no box or the last one is never closed."""
    boxes = list(re.finditer(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*", text))
    if not boxes:
        return None
    rest = text[boxes[-1].end() :]
    if not rest.startswith("{"):
        bare = re.match(r"\w+", rest)  # TeX allows `\boxed 2`, and MATH has a few.
        return bare[0] if bare else None
    depth = 0
    for token in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return rest[1 : token.start()].strip()
    return None


def boxed_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, followed by a boxed answer unless it has one."""
    if problem.trace and last_boxed(problem.trace):
        return problem.trace
    return f"{problem.trace or ''}\nThe answer is $\\boxed{{{problem.answer}}}$.".lstrip()
