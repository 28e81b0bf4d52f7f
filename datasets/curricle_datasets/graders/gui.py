"""An action on a screenshot: GUI-R1's reward and metrics, and ScreenSpot-Pro's point in a box."""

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
    """`correct` is strict success. The rest is the step's part in GUI-R1's metrics, or None where one omits it."""

    type: bool
    gr: bool | None
    sr: bool | None


def text_matches(given: str, gold: str) -> bool:
    """F1 over sets of words is at least a half, or one single word holds the other."""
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
    """GUI-R1's reward checks fewer arguments than its metrics do, and measures a click in pixels."""
    if (reply.action or "").lower() != gold.gt_action:
        return False
    if gold.gt_action == "click":
        return gold.is_hit(reply.point, reach)
    return gold.gt_action not in ("type", "select", "scroll") or text_matches(reply.text, gold.text)


def grade_point(completion: str, answer: str, truncated: bool) -> Grade:
    reply = read_reply(completion)
    hit = Gold.read(answer).is_hit(reply.point, edges=True)
    return Grade(hit, reply.format_ok, ACCURACY_WEIGHT * hit + FORMAT_WEIGHT * reply.format_ok)


def reframe(problem: Problem, frame: Size) -> Problem:
    assert problem.image
    known = {"frame": tuple(map(int, frame)), "image_size": problem.image.size, "image": problem.image.key}
    return replace(problem, answer=Gold.read(problem.answer).model_copy(update=known).write())


def target(problem: Problem) -> str:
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
    reframe=reframe,
    example=Problem("problem", Gold(gt_action="click", gt_bbox=(1, 2)).write(), "trace"),
)
GUI_1 = replace(GUI, grade=partial(grade, reach_in_frame=False))
SCREENSPOT = replace(GUI, grade=grade_point)
