"""The grader `knights_knaves`, for who is a knight and who a knave.

The reward is that of App. C.2 of "On the Limits of Curriculum Learning for Post-Training LLMs":

     3     well formed, and every role right
    -0.5   well formed, with everyone named and some role wrong or missing
    -1     well formed, with someone not named
    -2     the tags are malformed, or the answer is empty
"""

import re
from dataclasses import replace
from functools import partial

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.tags import PREFILL, Splitter, split_answer, split_answer_1, tagged_target, well_formed
from curricle_datasets.problem import Grade

CORRECT = 3.0
WRONG = -0.5
INCOMPLETE = -1.0
MALFORMED = -2.0

INSTRUCTION = (
    "Solve the puzzle. Reply as <think>reasoning</think><answer>roles</answer>, "
    'with a line such as "(1) Zoe is a knight" for each person.'
)

EXAMPLE = """\
On an island, knights only tell the truth and knaves only lie, and everyone is one or the other. \
You meet 2 islanders: Zoe and Milo. Zoe says: "Milo is a knave". \
Milo says: "Zoe is a knight and Milo is a knight". Who is a knight, and who is a knave?
<think>Try a role for each person, and go back on a conflict. \
Suppose Zoe is a knight, so it is true that Milo is a knave. \
Milo cannot be a knight: that conflicts with Zoe's true claim that Milo is a knave. \
Suppose Milo is a knave, so it is false that Zoe is a knight and Milo is a knight. \
Every role fits.</think><answer>(1) Zoe is a knight
(2) Milo is a knave</answer>"""


def _roles(text: str) -> set[tuple[str, str]]:
    return set(re.findall(r"\b(\w+)\s+is\s+a\s+(knight|knave)\b", text.lower().replace("*", "")))


def clean_gold(answer: str) -> str:
    """Returns the gold answer unchanged. Raises InputError if it assigns nobody a role."""
    if not _roles(answer):
        raise InputError(
            f"the grader knights_knaves needs a gold answer such as 'Zoe is a knight', not {answer[:60]!r}"
        )
    return answer


def grade(completion: str, answer: str, truncated: bool, split: Splitter = split_answer) -> Grade:
    """Grades a completion. `correct` goes by the roles alone, so it can be true where the format earns -2."""
    gold = _roles(clean_gold(answer))
    names = {name for name, _ in gold}
    given, parsed = split(completion)
    # Comparing sets means that an answer which gives someone both roles is wrong.
    claimed = {(name, role) for name, role in _roles(given) if name in names}
    correct = claimed == gold and (parsed or not truncated)
    format_ok = well_formed(completion)
    if not format_ok or not given:
        return Grade(correct, format_ok, MALFORMED)
    if correct:
        return Grade(True, True, CORRECT)
    everyone_named = names <= set(re.findall(r"\w+", given.lower()))
    return Grade(False, True, WRONG if everyone_named else INCOMPLETE)


ROLES = Grader(
    grade=grade,
    reward_range=(MALFORMED, CORRECT),
    template=INSTRUCTION + "\n\n{problem}",
    one_shot_template=f"{INSTRUCTION}\n\nAn example:\n{EXAMPLE}\n\nYour puzzle:\n{{problem}}",
    target=tagged_target,
    prefill=PREFILL,
    clean_gold=clean_gold,
)
ROLES_1 = replace(ROLES, grade=partial(grade, split=split_answer_1))
