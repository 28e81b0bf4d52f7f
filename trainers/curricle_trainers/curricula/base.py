"""Curricula: which levels a phase allows, and in what order their problems come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from curricle_datasets.core.registry import Registry

LevelRule = Callable[[Sequence[int], int], Sequence[int]]
"""(the d training levels, sorted; a phase from 1 to d) -> the levels allowed."""


@dataclass(frozen=True)
class CurriculumSpec:
    rule: LevelRule | None = None
    """None allows every level throughout."""
    order: Literal["shuffled", "easiest_first", "adaptive"] = "shuffled"


CURRICULA: Registry[CurriculumSpec] = Registry("curriculum")
CURRICULA.add("standard", CurriculumSpec())
CURRICULA.add("single_diff_inc", CurriculumSpec(lambda levels, phase: [levels[phase - 1]]))
CURRICULA.add("single_diff_dec", CurriculumSpec(lambda levels, phase: [levels[-phase]]))
CURRICULA.add("up_to_diff", CurriculumSpec(lambda levels, phase: levels[:phase]))
CURRICULA.add("down_to_diff", CurriculumSpec(lambda levels, phase: levels[-phase:]))
CURRICULA.add("static", CurriculumSpec(order="easiest_first"))
CURRICULA.add("adarft", CurriculumSpec(order="adaptive"))
