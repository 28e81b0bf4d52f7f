"""The grader `reasoning_gym`. The reward is 1 for a wholly right answer, and 0 for any other.

The gold answer is JSON that holds all that grading needs: {"task": "gcd", "answer": "2", "metadata": {}}.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.gym_catalog import gym_task, library
from curricle_datasets.graders.tags import PREFILL, well_formed
from curricle_datasets.problem import Grade, Problem


class Gold(BaseModel):
    """A gold answer: the task's name, one right answer, and what the library's scorer reads besides."""

    task: str
    answer: str
    metadata: dict[str, Any] = {}

    def spelled(self) -> str:
        """Returns it as the string that a problem holds."""
        return json.dumps(self.model_dump(), ensure_ascii=False)


def read_gold(answer: str) -> Gold:
    """Returns what a gold answer holds. Raises InputError if it lacks something, or its task is refused."""
    try:
        gold = Gold.model_validate_json(answer)
    except ValidationError:
        raise InputError(
            'the grader reasoning_gym needs a gold answer such as {"task": "gcd", "answer": "2"}, as '
            f"`curricle data reasoning_gym` prints them, not {answer[:60]!r}"
        ) from None
    if missing := [key for key in gym_task(gold.task).metadata if key not in gold.metadata]:
        raise InputError(f"a gold answer of the task {gold.task} needs {', '.join(missing)} in its metadata")
    return gold


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades a completion by its last `<answer>...</answer>`, as the library does. Without one it is wrong."""
    gold = read_gold(answer)
    _, opened, rest = completion.rpartition("</answer>")[0].rpartition("<answer>")
    given = rest.partition("</answer>")[0].strip()
    correct = bool(opened and given) and _is_right(given, gold)
    return Grade(correct, well_formed(completion), float(correct))


def _is_right(given: str, gold: Gold) -> bool:
    check = gym_task(gold.task).check
    if check == "text":
        return _words(given) == _words(gold.answer)
    if check == "any_case":
        return _words(given.lower()) == _words(gold.answer.lower())
    score = _scorer(gold.task)
    try:
        return score(given, {"answer": gold.answer, "metadata": gold.metadata}) == 1
    except Exception:  # Some scorers raise on text that they cannot parse.
        return False


def _words(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().splitlines()]


@cache
def _scorer(task: str) -> Callable[[str, dict[str, Any]], float]:
    return library().get_score_answer_fn(task)


def clean_gold(answer: str) -> str:
    """Returns a gold answer in its plain spelling. Raises InputError for one that cannot be graded."""
    return read_gold(answer).spelled()


def sft_target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: any trace, and the answer alone in its tags."""
    return f"{problem.trace or ''}</think><answer>{read_gold(problem.answer).answer}</answer>"


FULL_CREDIT = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template=(
        "Solve the problem. Reply as <think>reasoning</think><answer>answer</answer>, with only the final answer "
        "in the last tags, in the form that the problem asks for.\n\n{problem}"
    ),
    target=sft_target,
    prefill=PREFILL,
    example=Problem("problem", Gold(task="gcd", answer="answer").spelled(), "trace"),
    isolated=True,
    prepare=library,
    clean_gold=clean_gold,
    takes_objects=True,
)
