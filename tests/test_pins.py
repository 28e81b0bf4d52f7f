"""Values that no change may move without raising a version: ids, problems, losses, signatures and flags.

`python -m tests.test_pins` adds the entries that tests/stored/pins/ lacks. It never changes one that is there.
"""

import inspect
import json
import tempfile
from dataclasses import MISSING, fields, is_dataclass
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import pytest
import typer.main

import curricle
from curricle.cli.app import app
from curricle.planning import planner
from curricle.sweep.document import ready_sweeps
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.catalog import open_dataset
from curricle_datasets.core.hashing import digest
from curricle_datasets.dataset import TASKS
from curricle_datasets.settings import DatasetSettings
from curricle_datasets.tasks.base import GeneratedTask
from curricle_trainers.trial.spec import SpecBuilder

from tests.conftest import ROOT
from tests.support.lab import series, toy_spec, train

PINS = ROOT / "tests" / "stored" / "pins"
VERSIONS = dict.fromkeys(["grader mathgap", "grader knights_knaves", "grader gui", "task math", "task file"], 2)
"""The behaviour versions at which the ready sweeps were pinned. A folder that began at them keeps those ids."""
GENERATED = [name for name in TASKS.versions if isinstance(TASKS[name], GeneratedTask) and name != "reasoning_gym"]
"""reasoning-gym's problems are its own, and only one release of it is accepted."""
TRAINED = {
    "sft": {"algorithm.name": "sft"},
    "sft, LoRA, cosine": {"algorithm.name": "sft", "lora.rank": 2, "train.schedule": "cosine", "train.warmup_steps": 1},
    "grpo": {},
    "grpo, CAPO, KL": {"capo.switch": 0.5, "algorithm.kl_coef": 0.1, "rollout.top_p": 0.9},
    "grpo, two passes": {"algorithm": {"passes": 2, "mini_batches": 2, "mismatch": "token", "entropy_coef": 0.01}},
    "grpo, warm start": {"warm_start.train": {"max_steps": 2, "batch_size": 4, "lr": 0.01}, "lora.rank": 2},
    "ppo": {"algorithm.name": "ppo", "algorithm.critic_lr": 0.01},
    "ppo, KL in the reward": {"algorithm": {"name": "ppo", "kl_coef": 0.1, "kl_in": "reward", "kl_target": 0.01}},
    "rloo": {"algorithm.name": "rloo", "algorithm.aggregation": "seq-mean-token-mean"},
    "reinforce_pp": {"algorithm.name": "reinforce_pp", "algorithm.gamma": 0.9},
    "up_to_diff": {"curriculum": "up_to_diff"},
    "epochs": {"train.epochs": 2},
    "static": {"curriculum": {"name": "static", "probe_samples": 4}},
    "adarft": {"curriculum": {"name": "adarft", "probe_samples": 4}},
}


def trials_of(sweep):
    with patch.object(planner, "_spec_builder", lambda locate, _: SpecBuilder(locate, VERSIONS, VERSIONS)):
        trials = planner.make_sweep(SweepFile.read(sweep)).trials
    return {
        trial.name: f"{trial.id} {trial.history.final} {digest(vars(trial.history))} "
        + digest([(own.key, own.asking) for own in trial.eval_sets])
        for trial in trials
    }


def problems_of(task):
    dataset, found = open_dataset(DatasetSettings(name=task)), {}
    for split in ("train", "eval", "validation"):
        for level in list(dataset.train_sizes)[::3]:
            problems = islice(dataset.stream(split, level), 10)
            found[f"{split} {level}"] = digest([(p.asked, p.answer, p.trace) for p in problems])
    return found


def steps_of(settings, model, folder):
    spec = toy_spec(model, {"train.max_steps": 4} | settings)
    train(folder, spec)
    return {name: series(folder, spec, name) for name in ("loss", "grad_norm", "difficulty")}


def parameters_of(name):
    """Each as [name, kind, default], of a function or of a class's constructor."""
    value = getattr(curricle, name)
    if is_dataclass(value):
        return [
            [f.name, "FIELD", "required" if f.default is f.default_factory is MISSING else ""] for f in fields(value)
        ]
    parameters = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
    return [[p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)] for p in parameters]


def flags_of(command):
    """Each as [spellings, kind, default]. Arguments have no spelling, and are known by their order."""
    return [
        [
            " ".join([*p.opts, *p.secondary_opts]) if p.param_type_name == "option" else f"argument of {p.nargs}",
            "KEYWORD_ONLY" if p.param_type_name == "option" else "POSITIONAL",
            "required" if p.required else str(p.default),
        ]
        for p in typer.main.get_command(app).commands[command].params
    ]


def pinned(kind):
    file = PINS / f"{kind}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def assert_compatible(found, released):
    """What was released is still there, in the same order where order counts, and what is new is optional."""
    ordered, ordered_before = ([p for p in own if p[1] != "KEYWORD_ONLY"] for own in (found, released))
    assert ordered[: len(ordered_before)] == ordered_before
    assert [p for p in released if p not in found] == []
    assert [p for p in found if p not in released and p[2] == "required"] == []


@pytest.mark.parametrize("sweep", ready_sweeps())
def test_a_ready_sweep_keeps_its_ids_histories_and_evaluation_keys(sweep):
    assert trials_of(sweep) == pinned("sweeps")[sweep]


@pytest.mark.parametrize("task", GENERATED)
def test_a_generated_task_keeps_its_problems(task):
    assert problems_of(task) == pinned("problems")[task]


@pytest.mark.parametrize("name", TRAINED)
def test_a_method_keeps_its_first_steps(name, tiny, tmp_path):
    found = steps_of(TRAINED[name], tiny, tmp_path)
    assert found == {key: pytest.approx(values, rel=1e-3, abs=1e-5) for key, values in pinned("steps")[name].items()}


@pytest.mark.parametrize("name", sorted({*curricle.__all__, *pinned("api")}))
def test_a_public_name_keeps_its_parameters(name):
    assert_compatible(parameters_of(name), pinned("api")[name])


@pytest.mark.parametrize("command", sorted({*typer.main.get_command(app).commands, *pinned("commands")}))
def test_a_command_keeps_its_flags(command):
    assert_compatible(flags_of(command), pinned("commands")[command])


def add_missing(scratch):
    from tests.support.tiny import build_model

    model = str(build_model(scratch / "model"))
    kinds = {
        "sweeps": (ready_sweeps(), trials_of),
        "problems": (GENERATED, problems_of),
        "steps": (TRAINED, lambda name: steps_of(TRAINED[name], model, scratch / digest(name))),
        "api": (curricle.__all__, parameters_of),
        "commands": (typer.main.get_command(app).commands, flags_of),
    }
    PINS.mkdir(exist_ok=True)
    for kind, (names, find) in kinds.items():
        known = pinned(kind)
        known |= {name: find(name) for name in names if name not in known}
        entries = (
            f"{json.dumps(name)}: {json.dumps(value, indent=1 if kind == 'sweeps' else None)}"
            for name, value in known.items()
        )
        (PINS / f"{kind}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        add_missing(Path(scratch))
