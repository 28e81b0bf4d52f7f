"""What a step records so that people can see it: figures for each level, and a bounded sample of its rollouts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import fmean

from curricle_datasets.problem import Problem
from curricle_trainers.rollout.manager import Rollout
from curricle_trainers.storage.files import Record
from curricle_trainers.training.objective import StepResult

MAX_GROUPS = 8
MAX_ROLLOUTS = 32
"""A step keeps as many whole groups as fit in this many responses, and at least one."""
MAX_CHARACTERS = 2000
"""The longest text that is kept whole. The responses of a group larger than `MAX_ROLLOUTS` get less each."""
CUT = "\n[...]\n"


def level_metrics(result: StepResult, problems: Sequence[Problem], levels: Iterable[int]) -> dict[str, float]:
    """Returns each level's fraction of the batch, and the mean reward, accuracy and length of its rollouts.

    A level that was not drawn has a fraction of 0, so that means over steps and seeds are right, and no other figure.
    """
    counts = Counter(problems[index].difficulty for index in result.indices)
    metrics = {f"batch_share/d{level:02}": counts[level] / len(result.indices) for level in sorted(levels)}
    by_level = defaultdict(list)
    for rollout in result.rollouts:
        by_level[problems[rollout.problem].difficulty].append(rollout)
    for level, own in sorted(by_level.items()):
        metrics[f"reward/d{level:02}"] = fmean(float(rollout.grade.reward) for rollout in own)
        metrics[f"accuracy/d{level:02}"] = fmean(bool(rollout.grade.correct) for rollout in own)
        metrics[f"response_length/d{level:02}"] = fmean(len(rollout.completion.tokens) for rollout in own)
    return metrics


def sample_groups(rollouts: Sequence[Rollout], group_size: int, problems: Sequence[Problem], step: int) -> list[Record]:
    """Returns the groups that a step keeps: the first of each level in turn, whatever their rewards.

    It draws no random number. The level that goes first moves on with the step, so that all of many levels are seen.
    """
    groups = [rollouts[start : start + group_size] for start in range(0, len(rollouts), group_size)]
    if not groups:
        return []
    by_level = defaultdict(list)
    for place, group in enumerate(groups):
        by_level[problems[group[0].problem].difficulty].append(place)
    count = max(1, min(MAX_GROUPS, MAX_ROLLOUTS // group_size))
    queues = [by_level[level] for level in sorted(by_level)]
    first = step * count % len(queues)
    in_turn = [place for turn in zip_longest(*queues[first:], *queues[:first]) for place in turn if place is not None]
    return [_record(place, groups[place], problems[groups[place][0].problem]) for place in sorted(in_turn[:count])]


def _record(place: int, group: Sequence[Rollout], problem: Problem) -> Record:
    limit = min(MAX_CHARACTERS, MAX_CHARACTERS * MAX_ROLLOUTS // len(group))
    return {
        "group": place,
        "difficulty": problem.difficulty,
        "problem": _cut(problem.stated, MAX_CHARACTERS),
        "answer": _cut(problem.answer, MAX_CHARACTERS),
        "responses": [rollout.row() | {"completion": _cut(rollout.text, limit)} for rollout in group],
    }


def _cut(text: str, limit: int) -> str:
    """Returns a text of at most `limit` characters, without its middle, since the answer is at the end."""
    half = max(1, (limit - len(CUT)) // 2)
    return text if len(text) <= limit else text[:half] + CUT + text[-half:]
