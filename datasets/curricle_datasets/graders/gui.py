"""The graders `gui` and `screenspot`, for an action on a screenshot.

    reward = 0.8 * accurate + 0.2 * well formed

This is GUI-R1's reward. For `gui`, accurate means the right action, with a click on its target and with matching text
for type, select and scroll. For `screenspot` it means a point in the box, edges included, as in ScreenSpot-Pro.
"""

from dataclasses import dataclass, replace
from functools import partial

from curricle_datasets.graders.base import Grader
from curricle_datasets.gui.actions import NO_POINT, NO_TEXT, TEMPLATE, WRITING, spell
from curricle_datasets.gui.gold import REACH_PIXELS, Gold, Point
from curricle_datasets.gui.reply import Reply, read_reply
from curricle_datasets.picture import Size
from curricle_datasets.problem import Grade, Problem

ACCURACY_WEIGHT, FORMAT_WEIGHT = 0.8, 0.2


@dataclass(frozen=True, kw_only=True)
class StepGrade(Grade):
    """The grade of one GUI step, with its part in GUI-R1's metrics. `correct` needs both action and argument."""

    type: bool
    """Whether the action is of the right type."""
    gr: bool | None
    """Whether the point hits the target (grounding). None for an action that points at nothing."""
    sr: bool | None
    """Whether the argument, a point or a text, is right (step success). None for an action that has none."""


def text_matches(given: str, gold: str) -> bool:
    """Returns whether two texts match: F1 over their sets of words is at least a half, or one lone word holds the
    other.
    """
    if NO_TEXT in (given, gold):
        return False
    ours, theirs = (set(text.replace("[", "").replace("]", "").lower().split()) for text in (given, gold))
    if len(ours) == len(theirs) == 1:
        return min(ours) in min(theirs) or min(theirs) in min(ours)
    return 4 * len(ours & theirs) >= len(ours) + len(theirs) > 0


def grade(completion: str, answer: str, truncated: bool, reach_in_frame: bool = True) -> StepGrade:
    """Grades one step. Version 1 measured a click's reach in the original image, and not in the model's frame."""
    gold, reply = Gold.read(answer), read_reply(completion)
    same = reply.action == gold.gt_action
    pointed = gold.is_hit(reply.point) if gold.target else None
    argument = text_matches(reply.text, gold.text) if gold.gt_action in (*WRITING, "scroll") else pointed
    reach = gold.to_pixels((REACH_PIXELS, REACH_PIXELS)) if reach_in_frame else (REACH_PIXELS, REACH_PIXELS)
    reward = ACCURACY_WEIGHT * _earns_accuracy(reply, gold, reach) + FORMAT_WEIGHT * reply.format_ok
    return StepGrade(same and argument is not False, reply.format_ok, reward, type=same, gr=pointed, sr=argument)


def _earns_accuracy(reply: Reply, gold: Gold, reach: Point) -> bool:
    """Returns whether a reply earns the reward for accuracy.

    GUI-R1's reward checks fewer arguments than its metrics do, and measures a click in pixels.
    """
    if (reply.action or "").lower() != gold.gt_action:
        return False
    if gold.gt_action == "click":
        return gold.is_hit(reply.point, reach)
    return gold.gt_action not in ("type", "select", "scroll") or text_matches(reply.text, gold.text)


def grade_point(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades a reply by whether its point lies in the gold box, whatever its action."""
    reply = read_reply(completion)
    hit = Gold.read(answer).is_hit(reply.point, edges=True)
    return Grade(hit, reply.format_ok, ACCURACY_WEIGHT * hit + FORMAT_WEIGHT * reply.format_ok)


def reframe(problem: Problem, frame: Size) -> Problem:
    """Returns the problem with its image, and the frame in which the model writes points, recorded in its answer."""
    assert problem.image
    known = {"frame": tuple(map(int, frame)), "image_size": problem.image.size, "image": problem.image.key}
    return replace(problem, answer=Gold.read(problem.answer).model_copy(update=known).write())


def target(problem: Problem) -> str:
    """Returns the completion that SFT teaches: the trace, and the gold action aimed at the middle of its target."""
    gold = Gold.read(problem.answer)
    text = {"scroll": gold.text.lower(), **dict.fromkeys(WRITING, gold.text)}.get(gold.gt_action, NO_TEXT)
    action = spell(gold.gt_action, gold.aim() if gold.target else NO_POINT, text)
    return f"<think>{problem.trace or ''}</think><answer>{action}</answer>"


GUI = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template=TEMPLATE,
    target=target,
    clean_gold=lambda answer: Gold.read(answer).write(),
    takes_objects=True,
    reframe=reframe,
    example=Problem("problem", Gold(gt_action="click", gt_bbox=(1, 2)).write(), "trace"),
)
GUI_1 = replace(GUI, grade=partial(grade, reach_in_frame=False))
SCREENSPOT = replace(GUI, grade=grade_point)
