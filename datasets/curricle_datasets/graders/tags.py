"""The think-then-answer format of "On the Limits of Curriculum Learning for Post-Training LLMs" (the paper).

The prompt has already opened `<think>`, so a completion is `reasoning</think><answer>answer</answer>`.
"""

import re
from collections.abc import Callable

from curricle_datasets.problem import Problem

PREFILL = "<think>"


Splitter = Callable[[str], tuple[str, bool]]
"""Finds a completion's answer: completion -> (answer, whether it was marked)."""


def split_answer(completion: str) -> tuple[str, bool]:
    """Returns the answer, and whether a conclusion pattern marked it, as in App. C.2 of the paper.

    Without a mark, the whole completion is the answer.
    """
    if not any(mark in completion for mark in ("</answer>", "Final answer:", "</think>")):
        return completion.strip(), False
    opening = next((mark for mark in ("<answer>", "Final answer:", "</think>") if mark in completion), None)
    rest = completion.partition(opening)[2] if opening else completion
    return rest.partition("</answer>")[0].strip(), True


def split_answer_1(completion: str) -> tuple[str, bool]:
    """Version 1 of `split_answer`, which leaves a tag without its partner in the answer."""
    inside, closed, _ = completion.partition("<answer>")[2].partition("</answer>")
    if closed:
        return inside.strip(), True
    for delimiter in ("Final answer:", "</think>"):
        _, found, rest = completion.partition(delimiter)
        if found:
            return rest.strip(), True
    return completion.strip(), False


def well_formed(completion: str) -> bool:
    """Returns whether each of the three tags occurs once, in order. Text around them is tolerated."""
    return re.findall("</think>|</?answer>", completion) == ["</think>", "<answer>", "</answer>"]


def tagged_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, and the answer in its tags."""
    return f"{problem.trace or ''}</think><answer>{problem.answer}</answer>"
