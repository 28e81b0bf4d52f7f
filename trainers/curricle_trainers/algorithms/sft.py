"""Supervised fine-tuning: the loss is the mean of -log p over the tokens of each problem's trace and answer."""

from curricle_datasets.core.registry import lazy
from curricle_trainers.algorithms.base import ALGORITHMS, OBJECTIVES, AlgorithmSpec, ObjectiveSpec

OBJECTIVES.add("sft", ObjectiveSpec(lazy("curricle_trainers.training.sft:SupervisedFineTuning"), needs_traces=True))
ALGORITHMS.add("sft", AlgorithmSpec(objective="sft"))
