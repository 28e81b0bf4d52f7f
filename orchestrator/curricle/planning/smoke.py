"""Shrinks a sweep to a smoke test: a few trials of two short steps, which between them use each of its parts."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from curricle.planning.planner import Sweep
from curricle.planning.trial import Trial
from curricle.sweep.keys import FREE_FORM, LEAVES, Flat, can_be_axis, default, lookup
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.settings import MIXTURE
from curricle_trainers.trial.normalize import imitates
from curricle_trainers.trial.spec import TrialSpec

STEPS = 2
PROMPTS = 4
TOKENS = 32
TRAIN_SIZE, EVAL_SIZE = 8, 2
"""Problems a level."""
FILTERED_SIZE = 128
"""The training problems a level where long ones are dropped, so that some are left as they would be at full size."""
CEILINGS = {
    "algorithm.group_size": 4,
    "algorithm.mini_batches": 2,
    "algorithm.passes": 2,
    "algorithm.max_sampling_rounds": 2,
    "curriculum.probe_samples": 2,
    "eval.samples": 2,
    "eval.max_tokens": TOKENS,
    "rollout.max_tokens": TOKENS,
}


def smoke_test(sweep: Sweep, trials: Sequence[Trial]) -> SweepFile:
    """Returns the sweep that tries these trials' parts. Each of its trials has its original's name as its label."""
    distinct: dict[str, tuple[str, Flat]] = {}
    for trial in _covering({trial.id: _parts(trial, sweep.specs[trial.id]) for trial in trials}, trials):
        small = _shrunk(trial)  # two trials may become one
        training = json.dumps([value for key, value in small.items() if can_be_axis(key)])
        distinct.setdefault(training, (trial.name.removeprefix("label="), small))
    methods = dict(distinct.values())
    kept = {key: own for key, own in sweep.source.document.items() if key in ("plugins", "tracking", "max_concurrent")}
    document = kept | {"name": f"{sweep.source.name[:194]}-smoke", "grid": {"label": methods}}
    return replace(sweep.source, document=document, overridden=(), interpolated=(), extensions=(), derived=True)


def _settings(trial: Trial) -> Flat:
    return {key: lookup(trial.config, key) for key in LEAVES if key != "label"}


def _parts(trial: Trial, spec: TrialSpec) -> set[str]:
    """Returns what a trial exercises: each name, path and option, whether each number is 0, and a few pairs."""
    own = _settings(trial)

    def kind(key: str, value: Any) -> Any:
        if key in FREE_FORM:
            return {name: kind("", option) for name, option in value.items()}
        return bool(value) if isinstance(value, int | float) or key.endswith("_levels") else value

    parts: list[object] = [(key, kind(key, value)) for key, value in own.items() if key not in ("seed", "extend")]
    data = [own[f"dataset.{key}"] for key in ("name", "path", "grader", "sources")]
    # SFT reads a data set's traces, and RL its rewards. Whether a layer exists depends on the model.
    parts += [(data, imitates(spec.config))] if trial.steps else []
    parts += [(own["model.name"], own[key]) for key in ("lora.targets", "warm_start.lora.targets") if own[key]]
    parts += [(own["model.name"], "trains")] if trial.steps else []
    return {json.dumps(part) for part in parts}


def _covering(parts: dict[str, set[str]], trials: Sequence[Trial]) -> list[Trial]:
    """Returns trials that have every part between them, by taking the one with the most new parts each time."""
    lacking, chosen = set[str]().union(*parts.values()), set()
    while lacking:
        chosen.add(best := max(parts, key=lambda id: len(parts[id] & lacking)))
        lacking -= parts[best]
    return [trial for trial in trials if trial.id in chosen]


def _shrunk(trial: Trial) -> Flat:
    own, warm = _settings(trial), trial.warm_history is not None
    evaluated = {eval_set.name for eval_set in trial.eval_sets}
    small: Flat = own | _capped(own, CEILINGS) | {"eval.every": None, "extend": [], "algorithm.short_batch": "train"}
    for train in ("train", "warm_start.train") if warm else ("train",):
        small |= {f"{train}.{key}": default(f"train.{key}") for key in ("epochs", "warmup_steps", "warmup_ratio")}
        small |= {f"{train}.max_steps": STEPS} | _capped(own, {f"{train}.batch_size": PROMPTS})
    if warm:
        small["warm_start.train_size"] = None
    if own["capo.switch"] or own["capo.switch_step"] is not None:  # a step in each phase
        small |= {"capo.switch": 1 / STEPS, "capo.switch_step": None}
    rows = FILTERED_SIZE if own["dataset.filter.tokenizer"] or own["dataset.max_prompt_tokens"] else TRAIN_SIZE
    small |= _capped(own, {"dataset.train_size": rows})
    # Data with no evaluation split refuses a size for one.
    small["dataset.eval_size"] = EVAL_SIZE if own["dataset.name"] in evaluated else None
    small["dataset.sources"] = [
        source | {"train_size": rows, "eval_size": EVAL_SIZE if source["name"] in evaluated else None}
        for source in own["dataset.sources"]
    ]
    small["eval.benchmarks"] = list(map(_shrunk_benchmark, own["eval.benchmarks"]))
    return small


def _shrunk_benchmark(own: dict[str, Any]) -> dict[str, Any]:
    ceilings = {"samples": CEILINGS["eval.samples"], "max_tokens": TOKENS}
    ceilings = {key: most for key, most in ceilings.items() if own.get(key)}
    return own | _capped(own, ceilings if own.get("task") == MIXTURE else ceilings | {"size": EVAL_SIZE})


def _capped(own: Flat, ceilings: dict[str, int]) -> Flat:
    return {key: min(own.get(key) or most, most) for key, most in ceilings.items()}
