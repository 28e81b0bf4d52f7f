"""Turns a sweep's points into trials. It starts nothing, and needs no network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from curricle.planning.data_warnings import data_warnings
from curricle.planning.trial import EvalSet, Trial, format_value
from curricle.sweep.grid import Grid, expand
from curricle.sweep.keys import LEAVES, Flat, default, explain, lookup, nest, read_section
from curricle.sweep.search import Halving
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.core.registry import Versions, versions_in_force
from curricle_trainers.settings import TrialConfig
from curricle_trainers.storage.files import local_input
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.normalize import ignores
from curricle_trainers.trial.spec import SpecBuilder, TrialSpec


@dataclass(frozen=True)
class Sweep:
    source: SweepFile
    trials: list[Trial]
    specs: dict[str, TrialSpec]
    """By trial id."""
    files: dict[str, Path]
    """The data files and plugins that it reads, by path as written."""
    warnings: list[str]
    halving: Halving | None
    validations: dict[str, EvalSpec]
    """By trial id, for those that halving compares."""
    extended: dict[tuple[str, int, float], str]
    """The id of the trial that each extension (trial, steps, lr) makes."""
    attachments: dict[str, tuple[str, ...]]
    """The images that each of `files` names, relative to it."""

    @property
    def plugins(self) -> tuple[str, ...]:
        return tuple(str(self.files[path]) for path in self.source.plugins)


@dataclass
class _Merged:
    """The points that are one trial."""

    spec: TrialSpec
    config: dict[str, Any]
    points: list[Flat] = field(default_factory=list)
    root: str | None = None
    """The trial that it extends, however indirectly."""


def make_sweep(source: SweepFile, share: bool = True, begun: Mapping[str, Trial] | None = None) -> Sweep:
    """Returns the plan of a sweep. `begun` are the trials that its folder has started, by id."""
    try:
        return _make(source, share, begun or {})
    except InputError as error:
        raise InputError(f"{source.file}: {error}") from None


def _make(source: SweepFile, share: bool, begun: Mapping[str, Trial]) -> Sweep:
    files: dict[str, Path] = {}

    def locate(written: str) -> str:
        files[written] = source.locate(written)
        return str(files[written])

    load_plugins([local_input(locate(path)) for path in source.plugins])
    grid, specs = expand(source.document, source.overridden), SpecBuilder(locate)
    if begun:  # a corrected grader must not replace a folder's trials
        kept = [(trial.training_versions, trial.evaluation_versions) for trial in begun.values()]
        specs = SpecBuilder(locate, *map(_newest, zip(*kept, strict=True)))
    training, evaluation = map(versions_in_force, (specs.sources.training_versions, specs.sources.evaluation_versions))
    for key in source.interpolated:
        if any(f"{axis}.".startswith(f"{key}.") for axis in grid.axes):
            raise InputError(
                f"${{base.{key}}} is read once, before the grid, so it would not follow that axis; use rules"
            )
    merged: dict[str, _Merged] = {}
    for point in grid.points:
        spec = specs.make(_config(point))
        config = spec.config.model_dump(mode="json")
        first = merged.setdefault(spec.id, _Merged(spec, config))
        first.points.append(point)
        if config != first.config:
            _check_merged_points(first.config, config, grid.axes)
            if config["label"] != first.config["label"]:  # then it names a setting that has no effect here
                first.config["label"] = None

    axes = [key for key in grid.axes if len({repr(point.get(key, default(key))) for point in grid.points}) > 1]
    halving = _halving(source.document.get("halving"), grid)
    contenders = {id for id, entry in merged.items() if halving and entry.spec.schedule.steps > halving.rungs[0]}
    if halving and not contenders:
        raise InputError(f"halving.rungs: no trial has more than {halving.rungs[0]} steps")
    if extended := _extend(merged, source, specs):
        axes = list(dict.fromkeys([*axes, "extend"]))
    trials, chosen, validations = [], {}, {}
    for id, entry in merged.items():
        shared = begun[entry.root or id].shared if (entry.root or id) in begun else share
        chosen[id] = entry.spec if shared else specs.make(_config(entry.points[0]), share=False)
        trial = _trial(chosen[id], entry, axes, shared)
        trials.append(replace(trial, training_versions=training, evaluation_versions=evaluation))
        if halving and id in contenders:
            spec = entry.spec
            own = validations[id] = halving.evaluation(spec, specs.sources)
            steps = sorted({*spec.eval_steps, *(rung for rung in halving.rungs if rung < spec.schedule.steps)})
            trials[-1] = replace(trials[-1], eval_steps=tuple(steps), eval_sets=(*trials[-1].eval_sets, _eval_set(own)))
    attachments = {written: specs.sources.attachments(str(path)) for written, path in files.items()}
    warnings = [*_warnings(grid, source.overridden), *data_warnings(chosen.values(), specs.sources)]
    return Sweep(source, _named(trials), chosen, files, warnings, halving, validations, extended, attachments)


def _newest(recorded: Sequence[Versions]) -> Versions:
    """Returns the highest of each version. Trials that were superseded before a `regrade` have older ones."""
    return {name: max(own.get(name, 1) for own in recorded) for name in set().union(*recorded)}


def _halving(section: object, grid: Grid) -> Halving | None:
    if not section:
        return None
    key = "rollout.max_tokens"
    budget = {"max_tokens": max(point.get(key, default(key)) for point in grid.points)}
    return read_section(Halving, budget | section if isinstance(section, dict) else section, "halving")


def _extend(merged: dict[str, _Merged], source: SweepFile, specs: SpecBuilder) -> dict[tuple[str, int, float], str]:
    """Adds a longer trial beside each that was extended and is still in the sweep."""
    extended = {}
    for extension in source.extensions:
        if parent := merged.get(extension["trial"]):
            steps = [*parent.config["extend"], {"steps": extension["steps"], "lr": extension["lr"]}]
            points = [point | {"extend": steps} for point in parent.points]
            spec = specs.make(_config(points[0]))
            config = spec.config.model_dump(mode="json")
            merged.setdefault(spec.id, _Merged(spec, config, points, parent.root or extension["trial"]))
            extended[extension["trial"], extension["steps"], extension["lr"]] = spec.id
    return extended


def _eval_set(evaluation: EvalSpec) -> EvalSet:
    return EvalSet(evaluation.key, evaluation.name, evaluation.kind, evaluation.asking)


def _config(point: Flat) -> TrialConfig:
    if "model.name" not in point:
        raise InputError("base: `model` is missing; give a hub id or a folder")
    try:
        return TrialConfig(**nest(point))
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _check_merged_points(first: dict[str, Any], second: dict[str, Any], axes: list[str]) -> None:
    """Points that train the same weights become one trial, which must not lose anything that was asked for."""
    for key in LEAVES:
        about_evaluation = key.startswith(("eval.", "dataset.eval_"))
        if (key in axes or about_evaluation) and lookup(first, key) != lookup(second, key):
            hint = " It defaults to rollout.max_tokens." * (key == "eval.max_tokens")
            raise InputError(
                f"grid: two points train the same weights and differ in {key}, which changes nothing in their "
                f"training.{hint} Give it one value; to compare values, run each in its own folder"
            )


def _warnings(grid: Grid, overridden: Sequence[str]) -> list[str]:
    warnings = []
    reshaped = [key for key in overridden if key.startswith(("grid", "rules", "exclude", "search", "vars"))]
    if not any(point.get("lora.rank") for point in grid.points):
        idle = {key for point in grid.points for key in ("lora.alpha", "lora.targets") if point.get(key)}
        warnings += [f"{key} has no effect without lora.rank, so every weight is trained" for key in sorted(idle)]
    for condition in grid.conditions:
        as_written = not reshaped and not any(f"base.{key}" in overridden for key in condition.accepted)
        if not condition.matched:
            message = f"{condition.place} matches no point of the grid: {condition.accepted}"
            if as_written:
                raise InputError(message)
            warnings.append(message)
        elif as_written:
            warnings += [f"{condition.place}: {key}={value} matches no point" for key, value in condition.idle()]
    return warnings


def _trial(spec: TrialSpec, entry: _Merged, axes: list[str], shared: bool) -> Trial:
    def value(key: str) -> Any:
        own = lookup(entry.config, key)
        if key == "extend" and spec.schedule.steps:
            longer = (f"{e.steps}" + f"@{e.lr:g}" * (e.lr != spec.config.train.lr) for e in spec.config.extend)
            return "+".join(longer) or "none"
        agreed = all(point.get(key, default(key)) == own for point in entry.points)
        return own if agreed and not ignores(spec.config, key) else None

    schedule = spec.schedule
    return Trial(
        id=spec.id,
        name="",
        config=entry.config,
        axes={key: value(key) for key in axes},
        steps=schedule.steps,
        steps_per_epoch=schedule.steps_per_epoch,
        switch_step=schedule.switch_step,
        train_levels=spec.train_levels,
        eval_steps=tuple(spec.eval_steps),
        eval_sets=tuple(map(_eval_set, spec.evaluations)),
        history=spec.history,
        warm_history=spec.warm.history if spec.warm else None,
        shared=shared,
        content=spec.content,
    )


def _named(trials: list[Trial]) -> list[Trial]:
    """A name shows what varies."""
    short = Counter(Path(model).name for model in {trial.config["model"]["name"] for trial in trials})

    def part(key: str, value: Any) -> str:
        if key == "model.name":
            return Path(value).name if short[Path(value).name] == 1 else value
        named = key.endswith(".name") and key != "warm_start.name"
        return format_value(key, value) if named else f"{key.removesuffix('.name')}={format_value(key, value)}"

    names = [
        " ".join(
            part(key, value)
            for key, value in trial.axes.items()
            if value is not None and (key, value) != ("extend", "none")
        )
        or trial.config["algorithm"]["name"]
        for trial in trials
    ]
    counts = Counter(names)
    return [
        replace(trial, name=name if counts[name] == 1 else f"{name} {trial.id[:6]}")
        for trial, name in zip(trials, names, strict=True)
    ]
