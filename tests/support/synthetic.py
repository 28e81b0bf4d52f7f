"""Sweep folders with made-up results. The real planner names everything, and nothing is trained."""

import json
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_trainers.storage.layout import MARKER

BASE = {
    "model": "acme/small",
    "algorithm": "grpo",
    "dataset": {"name": "linear_depth", "train_levels": "1-2", "eval_levels": "1-4", "eval_size": 20},
    "train": {"max_steps": 4, "batch_size": 4},
    "eval": {"every": 2},
}
BENCHMARK_SIZE = 30


def generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def chance(effect=lambda trial: 0.0):
    """Answers that get worse with difficulty and better with training, by `effect(trial)` logits more."""

    def answer(trial, step, eval_set, difficulty):
        hardness = generator(eval_set.name).normal(size=len(difficulty)) + 0.3 * difficulty
        skill = step and (1.5 + effect(trial)) * step / trial.steps
        luck = generator(trial.history.state(step), eval_set.key).logistic(size=len(difficulty))
        return skill - hardness + luck > 0

    return answer


def build(root, grid, base=None, answer=None, reached=None, failed=None, text="<answer>7</answer>", **document):
    """Plans a sweep in `root`, as a new run if it is a sweep folder already, and fills in what it lacks.

    `answer(trial, step, eval_set, difficulties)` says which problems are right. A trial for which
    `reached(trial)` gives a step stops there, and fails if `failed(trial)` gives an error.
    """
    root = Path(root)
    file = root.with_name(f"{root.name}.yaml")
    document = {"name": "study", "base": BASE | (base or {}), "grid": grid} | document
    file.write_text(yaml.safe_dump(document, sort_keys=False))
    sweep, folder = make_sweep(SweepFile.read(file)), Folder.create(root)
    run = folder.begin(folder.next_run(), sweep, None)
    run.write("started", 1, {"trials": [trial.id for trial in sweep.trials]})
    for trial in sweep.trials:
        last = reached(trial) if reached else None
        fill(folder.store, trial, trial.steps if last is None else last, answer or chance(), text)
        if failed and (error := failed(trial)):
            run.write("failed", trial.id, {"error": error, "log": None})
    run.end("finished")
    return folder


def fill(store, trial, last, answer, text):
    for step in range(1, last + 1):
        state = trial.history.state(step)
        noise = generator(state).normal(0, 0.02, size=2)
        metrics = {"loss": 1 / step, "difficulty": 1 + min(step / 4, 1)}
        if trial.config["algorithm"]["name"] != "sft":
            metrics |= {"reward": step / (step + 3) + noise[0], "entropy": 1 / (1 + 0.1 * step) + noise[1]}
        write_once(store.step_path(state), {"time": 1.7e9 + step, "metrics": metrics})
    for step in (step for step in trial.eval_steps if step <= last):
        for eval_set in trial.eval_sets:
            if not store.evaluation_path(trial.history.state(step), eval_set.key).exists():
                difficulty = difficulties(trial, eval_set)
                correct = np.asarray(answer(trial, step, eval_set, difficulty), bool)
                write_evaluation(store, trial.history.state(step), eval_set, difficulty, correct, text)
    if last == trial.steps > 0:
        write_once(store.checkpoint_path(trial.history.final) / MARKER, {"attempt": "made-up", "files": {}})


def difficulties(trial, eval_set):
    if eval_set.kind == "benchmark":
        (size,) = (own["size"] for own in trial.config["eval"]["benchmarks"] if own["name"] == eval_set.name)
        return np.zeros(size or BENCHMARK_SIZE, int)
    return np.repeat(trial.config["dataset"]["eval_levels"], trial.config["dataset"]["eval_size"])


def write_evaluation(store, state, eval_set, difficulty, correct, text):
    """`correct` is (problems) or (problems, samples). `text` is every completion, or a list with each one."""
    samples, count = correct.size // len(difficulty), correct.size
    index, level, right = np.arange(count) // samples, np.repeat(difficulty, samples), correct.ravel()
    measures = {"correct": right, "format_ok": right | (index % 2 == 0), "response_length": 40 + 10 * level + 5 * right}
    measures["truncated"] = ~measures["format_ok"]
    columns = {"index": index, "sample": np.arange(count) % samples, "difficulty": level}
    columns |= {"problem": [f"{eval_set.name} problem {i}" for i in index.tolist()], "answer": pa.repeat("7", count)}
    texts = pa.repeat(text, count) if isinstance(text, str) else text
    columns |= {"completion": texts, "reward": right * 1.0, "timed_out": np.zeros(count, bool)}
    path = store.evaluation_path(state, eval_set.key, "parquet")
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns | measures), path, compression="zstd")
    names = ("accuracy", "format_rate", "response_length", "truncated_rate")
    solved = correct.reshape(-1, samples).any(axis=1)
    levels = [
        {"difficulty": own, "n": int((difficulty == own).sum()), "grader_timeouts": 0}
        | {name: float(values[level == own].mean()) for name, values in zip(names, measures.values(), strict=True)}
        | {"pass_at_k": float(solved[difficulty == own].mean())}
        for own in np.unique(difficulty).tolist()
    ]
    write_once(store.evaluation_path(state, eval_set.key), {"time": 1.7e9, "samples": samples, "levels": levels})


def write_once(path, record):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record))


def rewrite_trials(root, change):
    """Replaces each trial's record with `change(record)`, to make the folder of an earlier release."""
    for path in root.glob("sweeps/*.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"trials": list(map(change, record["trials"]))}))
    return Folder(root)
