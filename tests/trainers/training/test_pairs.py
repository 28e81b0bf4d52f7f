"""Every pair of task, algorithm, curriculum, LoRA and warm start takes a step, or is refused with the reason."""

import json
import math
from importlib.util import find_spec
from itertools import combinations, product

import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import TASKS
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.spec import SpecBuilder

from tests.support.grading import graded_in_process
from tests.support.lab import config_of, train
from tests.support.screens import record, write_parquet

AXES = {
    "dataset.name": [name for name in TASKS.versions if name != "reasoning_gym" or find_spec(name)],
    "algorithm.name": list(ALGORITHMS.versions),
    "curriculum.name": list(CURRICULA.versions),
    "lora.rank": [0, 2],
    "warm_start.name": ["none", "sft"],
}
UNTRACED = ("multiple_choice", "gui", "reasoning_gym")
SMALL = {"max_steps": 1, "batch_size": 2, "lr": 0.01}


def refusal(point):
    task, algorithm, curriculum, _, warm_start = point.values()
    if algorithm == "zero_shot":
        return None
    if algorithm == "sft" and CURRICULA[curriculum].needs_rewards:
        return "needs an RL algorithm"
    return "needs a worked trace" if task in UNTRACED and "sft" in (algorithm, warm_start) else None


def pairs_in(point):
    """The pairs that a point tests. A setting that has no effect on it is not tested by it."""
    idle = {"zero_shot": ("curriculum.name", "lora.rank", "warm_start.name"), "sft": ("warm_start.name",)}
    idle = idle.get(point["algorithm.name"], ())
    return {
        (a, b)
        for a, b in combinations(point.items(), 2)
        if "algorithm.name" in (a[0], b[0]) or not {a[0], b[0]} & set(idle)
    }


POINTS = [dict(zip(AXES, values, strict=True)) for values in product(*AXES.values())]


def covering():
    """A few of the accepted points, which between them hold every pair that any does."""
    accepted = [(point, pairs_in(point)) for point in POINTS if not refusal(point)]
    left = set().union(*(pairs for _, pairs in accepted))
    while left:
        point, pairs = max(accepted, key=lambda item: len(item[1] & left))
        left -= pairs
        yield point


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")

    def lines(name, rows):
        (root / name).write_text("\n".join(map(json.dumps, rows)))
        return str(root / name)

    sums = [{"problem": f"1 + {n}?", "solution": f"\\boxed{{{n + 1}}}", "answer": n + 1, "level": 3} for n in range(3)]
    choices = [{"question": "Which?", "choices": {"text": ["a", "b"], "label": ["A", "B"]}, "answerKey": "A"}]
    return {
        "linear_depth": {"train_levels": "1-2", "eval_levels": 1, "eval_size": 1},
        "part_whole": {"train_levels": "2-3", "eval_levels": 2, "eval_size": 1},
        "knights_knaves": {"train_levels": 2, "eval_levels": 2, "eval_size": 1},
        "find_control": {"train_levels": "0-1", "eval_levels": 0, "eval_size": 1},
        "countdown": {"train_levels": "2-3", "eval_levels": 2, "eval_size": 1},
        "lookup": {"train_levels": "1-2", "eval_levels": 1, "eval_size": 1},
        "reasoning_gym": {"options": {"task": "chain_sum"}, "train_levels": "0-1", "eval_levels": 0, "eval_size": 1},
        "math": {"path": lines("math.jsonl", sums), "train_levels": 3, "grader": "mathgap"},
        "multiple_choice": {"path": lines("arc.jsonl", choices)},
        "gui": {"path": str(write_parquet(root / "gui.parquet", [record()]))},
        "file": {"path": lines("file.jsonl", sums)},
        "mixture": {
            "sources": [
                {"name": "chains", "task": "linear_depth", "train_levels": "1-2", "eval_levels": 1, "eval_size": 1},
                {"name": "targets", "task": "countdown", "train_levels": 2, "eval_levels": 2, "eval_size": 1},
            ],
            "train_size": 2,
        },
    }


def config(point, datasets, model):
    settings = {"model": model, "dataset": {"train_size": 1} | datasets[point["dataset.name"]], "train": SMALL}
    settings |= {"warm_start.train": SMALL, "algorithm.group_size": 2, "curriculum.probe_samples": 1}
    settings |= {"algorithm.short_batch": "train", "algorithm.max_sampling_rounds": 1, "rollout.max_tokens": 2}
    return config_of(settings, point)


def test_every_combination_plans_or_is_refused_with_the_reason(datasets):
    specs = SpecBuilder()
    for point in POINTS:
        if reason := refusal(point):
            with pytest.raises(InputError, match=reason):
                specs.make(config(point, datasets, "m"))
        else:
            spec = specs.make(config(point, datasets, "m"))
            assert spec.schedule.steps == (point["algorithm.name"] != "zero_shot")


@pytest.mark.parametrize("point", list(covering()), ids=lambda point: "-".join(map(str, point.values())))
def test_every_pair_takes_a_step(point, datasets, models, tmp_path):
    model = models("qwen2_5_vl" if point["dataset.name"] in ("find_control", "gui") else "llama")
    spec, store = SpecBuilder().make(config(point, datasets, model)), Store(tmp_path)
    with graded_in_process(["reasoning_gym"]):  # Each new sandbox would take seconds to import the library.
        train(tmp_path, spec, evaluate=True)
    assert all(store.evaluation(spec.history.final, own.key) for own in spec.evaluations)
    if spec.schedule.steps:
        assert math.isfinite(store.step(spec.history.final)["metrics"]["loss"])
        assert store.verify(spec.history.final, "weights")
