"""Chooses the completions and rollouts that the page holds, within a size budget.

Every answer's verdict is kept, so counts and disagreements are exact. Only text is limited.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from curricle_dashboards.analysis.arms import Arm
from curricle_dashboards.analysis.statistics import Floats
from curricle_dashboards.columns import Row
from curricle_dashboards.report.blocks import pack
from curricle_dashboards.report.images import Images
from curricle_dashboards.study import Scene, Study, TrialInfo

BUDGET = 12_000_000
"""The bytes of the page that completions and rollouts may take."""
ROLLOUT_FRACTION = 0.2
SHRINKS = 4
"""About the most by which packing shrinks a model's text."""
SHORTEST, LONGEST = 800, 20_000
"""The range of lengths at which a text is cut. The budget decides where in it."""
GRADE = ("sample", "correct", "format_ok", "truncated", "timed_out", "reward", "response_length")


@dataclass
class _Problems:
    """An evaluation set, as some trials were asked it."""

    block: str
    index: list[int]
    difficulty: list[int]
    rates: list[Floats] = field(default_factory=list)
    """The fraction of right samples of each problem, for each of those trials."""
    texts: dict[int, Row] = field(default_factory=dict)
    has_images: bool = True
    ranks: Floats | None = None

    def contested(self) -> Floats:
        """Returns each problem's rank in its level, with those on which the trials disagree most first."""
        if self.ranks is None:
            self.ranks = _ranks(np.array(self.difficulty), -np.var(self.rates, axis=0))
        return self.ranks


@dataclass(frozen=True)
class _Answered:
    """A trial's latest evaluation on one set."""

    name: str
    step: int
    problems: _Problems
    right: list[int]
    samples: int


class Completions:
    """The blocks that hold each trial's log, completions and rollouts, the problems that they answer, and images."""

    def __init__(self, study: Study, arms: Sequence[Arm]) -> None:
        self._study, self._images = study, Images(study)
        self._sets: dict[str, _Problems] = {}
        self._answered = {trial.id: list(self._latest(trial)) for trial in study.trials}
        # Settings are read side by side at their first seed, so it gets twice the room.
        firsts = {min(arm.trials, key=lambda trial: trial.labels["seed"]).id for arm in arms}
        self._weights = {trial.id: 1 + (trial.id in firsts) for trial in study.trials}

    def blocks(self) -> Iterator[tuple[str, str]]:
        """Yields the name and packed content of each block."""
        total = sum(self._weights.values())
        for place, trial in enumerate(self._study.trials):
            room, steps = BUDGET * self._weights[trial.id] / total, self._study.rollout_steps(trial.id)
            for_rollouts = room * ROLLOUT_FRACTION if steps else 0
            rollouts, whole = _fitting(self._rollouts(trial, steps, for_rollouts), for_rollouts)
            content: Row = {"sets": self._completions(trial, room - for_rollouts), "log": self._study.log(trial.id)}
            content["rollouts"] = {"rows": rollouts, "whole": whole, "steps": len(steps)}
            yield f"trial/{place}", pack(content)
        for own in self._sets.values():
            yield own.block, pack({"index": own.index, "difficulty": own.difficulty, "texts": own.texts})
        yield from self._images.blocks()

    def _latest(self, trial: TrialInfo) -> Iterator[_Answered]:
        for name in trial.eval_sets:
            for step in reversed(trial.eval_steps):
                answers = self._study.answers(trial.id, step, name, ["index", "difficulty", "correct"])
                if answers is None:
                    continue
                if len(answers) and "correct" in answers.column_names:
                    index, firsts, problem = np.unique(answers["index"], return_index=True, return_inverse=True)
                    levels = answers["difficulty"].to_numpy()[firsts].tolist()
                    key = f"{name} {self._study.problems(trial.id, step, name)} {hash(tuple(levels))}"
                    problems = self._sets.setdefault(
                        key, _Problems(f"problems/{len(self._sets)}", index.tolist(), levels)
                    )
                    right, drawn = np.bincount(problem, answers["correct"].to_numpy()), np.bincount(problem)
                    problems.rates.append(right / drawn)
                    yield _Answered(name, step, problems, right.astype(int).tolist(), int(drawn.max()))
                break

    def _completions(self, trial: TrialInfo, room: float) -> list[Row]:
        sets = self._answered[trial.id]
        limit = _limit(room, 2 * sum(len(set(own.problems.difficulty)) for own in sets))
        turns = zip_longest(*(self._by_interest(trial, place, limit) for place in range(len(sets))))
        rows, _ = _fitting((row for turn in turns for row in turn if row), room)
        kept = defaultdict(list)
        for row in rows:
            place, problem = row.pop("set"), row.pop("asked")
            problem["image"] = problem["image"] and self._images.add(trial.id, problem["image"])
            sets[place].problems.texts.setdefault(row["problem"], problem)
            kept[place].append(row)
        return [
            {"name": own.name, "step": own.step, "problems": own.problems.block, "right": own.right}
            | {"samples": own.samples, "rows": kept[place]}
            for place, own in enumerate(sets)
        ]

    def _by_interest(self, trial: TrialInfo, place: int, limit: int) -> Iterator[tuple[Row, float]]:
        """Yields one set's completions and their sizes: a wrong and a right one of each level, then problem by problem.

        All trials go through the problems in one order, so that they have the same ones.
        """
        own = self._answered[trial.id][place]
        answers = self._study.answers(trial.id, own.step, own.name)
        assert answers is not None, "it was read before"
        problem = np.unique(answers["index"], return_inverse=True)[1]
        correct, level = answers["correct"].to_numpy(), answers["difficulty"].to_numpy()
        scenes = self._scenes(trial, own)
        pictured = np.isin(answers["index"], list(scenes)) & (answers["sample"].to_numpy() == 0)
        rank = own.problems.contested()[problem] + len(answers) * ~pictured
        repeats, later = _ranks(2 * problem + correct, rank) > 0, _ranks(2 * level + correct, rank) > 0
        order = np.lexsort((rank, correct & ~later, later, repeats))
        for number, row in zip(order.tolist(), _lazily(answers, order), strict=True):
            scene = scenes.get(row["index"])
            asked = {name: shortened(row[name], limit) for name in ("problem", "answer")}
            kept: Row = {
                "set": place,
                "problem": int(problem[number]),
                "asked": asked | {"image": scene and scene.image},
            }
            kept |= _graded(row, limit) | (
                {"marks": asdict(scene.marks)} if pictured[number] and scene and scene.marks else {}
            )
            yield kept, len(kept["completion"]) + sum(map(len, asked.values())) / len(own.problems.rates)

    def _scenes(self, trial: TrialInfo, own: _Answered) -> dict[int, Scene]:
        found = self._study.scenes(trial.id, own.step, own.name) if own.problems.has_images else []
        own.problems.has_images = bool(found)
        return {scene.row["index"]: scene for scene in found}

    def _rollouts(self, trial: TrialInfo, steps: Sequence[int], room: float) -> Iterator[tuple[Row, float]]:
        """Yields rollouts and their sizes: the first group of each step, and then the others."""
        limit, others = _limit(room, 32), []
        for step in _spread(steps):
            rows = self._study.rollouts(trial.id, step).to_pylist()
            for row in rows:
                kept = {name: row[name] for name in ("step", "group", "difficulty")} | _graded(row, limit)
                if not row["sample"]:
                    kept |= {name: shortened(row[name], limit) for name in ("problem", "answer")}
                sized = kept, float(len(kept["completion"]) + len(kept.get("problem", "")))
                if row["group"] == rows[0]["group"]:
                    yield sized
                else:
                    others.append(sized)
        yield from others


def shortened(text: str, limit: int) -> str:
    """Returns a long text cut in the middle, since the question and the answer are at the ends."""
    half = limit // 2
    return (
        f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}" if text[limit + 40 :] else text
    )


def _graded(row: Row, limit: int) -> dict[str, Any]:
    return {name: row[name] for name in GRADE} | {"completion": shortened(row["completion"], limit)}


def _limit(room: float, texts: int) -> int:
    """Returns the length at which to cut texts, so that about this many fit."""
    return int(min(max(2 * room / max(texts, 1), SHORTEST), LONGEST))


def _fitting(sized: Iterable[tuple[Row, float]], room: float) -> tuple[list[Row], bool]:
    """Returns the first rows that fit in `room` bytes once packed, at least one, and whether those are all."""
    rows: list[Row] = []
    sizes, whole, total = [], True, 0.0
    for row, size in sized:
        if rows and total > SHRINKS * room:
            whole = False
            break
        rows.append(row)
        sizes.append(size + 40)
        total += sizes[-1]
    if total > room:
        texts = [row["completion"] for row in rows[:500]]
        ratio = min(1.0, len(pack(texts)) / max(1, sum(map(len, texts))))
        count = max(1, sum(used * ratio <= room for used in accumulate(sizes)))
        rows, whole = rows[:count], whole and count == len(rows)
    return rows, whole


def _ranks(groups: Any, keys: Any) -> Floats:
    """Returns each item's rank by its key within its group, from 0."""
    order = np.lexsort((keys, groups))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _lazily(table: pa.Table, order: Any) -> Iterator[Row]:
    for start in range(0, len(order), 64):
        yield from table.take(order[start : start + 64]).to_pylist()


def _spread(steps: Sequence[int]) -> list[int]:
    """Returns the last step, the first, and then the others so that any first few are spread evenly."""
    places = sorted(range(len(steps)), key=lambda place: (place != len(steps) - 1, place != 0, -(place & -place)))
    return [steps[place] for place in places]
