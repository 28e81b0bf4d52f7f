"""Turns a sweep's points into trials. It starts nothing, and needs the network only for a `path` on the hub."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from curricle.planning.data_account import data_readings
from curricle.planning.data_warnings import check_graders, data_warnings, halving_warnings
from curricle.planning.grid_checks import check_interpolations, check_merged_points, check_models, grid_warnings
from curricle.planning.naming import name_trials
from curricle.planning.prompt_warnings import prompt_warnings
from curricle.planning.trial import EvalSet, Trial
from curricle.sweep.grid import Grid, expand
from curricle.sweep.keys import Flat, default, explain, lookup, nest, read_section
from curricle.sweep.search import Halving
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.plugins import imported_files, load_plugins
from curricle_datasets.core.registry import Versions, versions_in_force
from curricle_datasets.files.shards import data_files, pinned
from curricle_datasets.reading import Reading
from curricle_trainers.settings import TrialConfig
from curricle_trainers.storage.files import is_remote, local_input
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.idle import idle_settings
from curricle_trainers.trial.normalize import ignores
from curricle_trainers.trial.sources import Sources
from curricle_trainers.trial.spec import SpecBuilder, TrialSpec


@dataclass(frozen=True)
class Sweep:
    """A planned sweep: its trials as a folder records them, and their specs as jobs run them."""

    source: SweepFile
    trials: list[Trial]
    specs: dict[str, TrialSpec]
    """By trial id."""
    files: dict[str, Path]
    """The data and plugins that it reads, by path as written: files, folders, globs, and the pins of hub ids."""
    warnings: list[str]
    halving: Halving | None
    validations: dict[str, EvalSpec]
    """By trial id, for those that halving compares."""
    extended: dict[tuple[str, int, float], str]
    """The id of the trial that each extension (trial, steps, lr) makes."""
    attachments: dict[str, tuple[str, ...]]
    """What each of `files` needs, by relative path: a data file's images, or the files that a plugin imports."""
    readings: list[Reading]
    """How the user's data was read."""

    @property
    def plugins(self) -> tuple[str, ...]:
        """The paths of its plugins."""
        return tuple(str(self.files[path]) for path in self.source.plugins)


@dataclass
class _Merged:
    """The points that are one trial."""

    spec: TrialSpec
    config: dict[str, Any]
    points: list[Flat] = field(default_factory=list)
    root: str | None = None
    """The trial that it extends, however indirectly."""
    written: list[TrialConfig] = field(default_factory=list)
    """The settings of its points, before they were normalized."""


def make_sweep(source: SweepFile, share: bool = True, begun: Mapping[str, Trial] | None = None) -> Sweep:
    """Returns the plan of a sweep. `begun` are the trials that its folder has started, by id."""
    try:
        return _make(source, share, begun or {})
    except InputError as error:
        raise InputError(f"{source.file}: {error}") from None


def _make(sweep_file: SweepFile, share: bool, begun: Mapping[str, Trial]) -> Sweep:
    files: dict[str, Path] = {}

    def locate(written: str) -> str:
        if written not in files:
            located = sweep_file.locate(written)
            is_settled = written in sweep_file.copies or written in sweep_file.plugins
            files[written] = located if is_settled else pinned(written, located)
        return str(files[written])

    load_plugins([local_input(locate(path)) for path in sweep_file.plugins])
    grid = expand(sweep_file.document, sweep_file.overridden)
    check_interpolations(sweep_file.interpolated, grid.axes)
    check_models(grid, sweep_file)
    builder = _spec_builder(locate, begun)
    merged = _merge(grid, builder)
    check_graders((entry.spec for entry in merged.values()), builder.sources)
    halving = _halving(sweep_file.document.get("halving"), grid)
    validations = _validations(halving, merged, builder) if halving else {}
    extended = _extend(merged, sweep_file, builder)
    axes = _varying_axes(grid, bool(extended))

    trials, specs = [], {}
    for id, entry in merged.items():
        first = begun.get(entry.root or id)
        shared = first.shared if first else share
        specs[id] = entry.spec if shared else builder.make(_config(entry.points[0]), share=False)
        trial = _trial(specs[id], entry, axes, shared, builder.sources)
        trials.append(_with_rungs(trial, halving, validations[id]) if halving and id in validations else trial)
    attachments = {written: _images(path, builder.sources) for written, path in files.items()}
    attachments |= {written: _imported_by(files[written]) for written in sweep_file.plugins}
    warnings = [*grid_warnings(grid, sweep_file.overridden), *data_warnings(specs.values(), builder.sources)]
    warnings += prompt_warnings(specs.values(), builder.sources)
    warnings += halving_warnings(specs, validations)
    warnings += idle_settings((raw, entry.spec.config) for entry in merged.values() for raw in entry.written)
    readings = data_readings(specs.values(), builder.sources)
    warnings += dict.fromkeys(f"{reading.path}: {text}" for reading in readings for text in reading.warnings)
    named = name_trials(trials)
    return Sweep(sweep_file, named, specs, files, warnings, halving, validations, extended, attachments, readings)


def _images(path: Path, sources: Sources) -> tuple[str, ...]:
    """Returns the images that a file names, relative to it, or those of a folder's or a glob's files in full."""
    if is_remote(path) or path.is_file():
        return sources.attachments(str(path))
    return tuple(str(file.parent / name) for file in data_files(path) for name in sources.attachments(str(file)))


def _imported_by(plugin: Path) -> tuple[str, ...]:
    local = Path(local_input(str(plugin)))
    return tuple(str(file.relative_to(local.parent)) for file in imported_files(local).values() if file.is_file())


def _spec_builder(locate: Callable[[str], str], begun: Mapping[str, Trial]) -> SpecBuilder:
    """Returns a builder at the begun trials' behaviour versions, so that a corrected grader does not replace them."""
    if not begun:
        return SpecBuilder(locate)
    training = _newest([trial.training_versions for trial in begun.values()])
    evaluation = _newest([trial.evaluation_versions for trial in begun.values()])
    return SpecBuilder(locate, training, evaluation)


def _merge(grid: Grid, builder: SpecBuilder) -> dict[str, _Merged]:
    """Returns the grid's points by trial id. Points that train the same weights are one trial."""
    merged: dict[str, _Merged] = {}
    for point in grid.points:
        written = _config(point)
        spec = builder.make(written)
        config = spec.config.model_dump(mode="json")
        first = merged.setdefault(spec.id, _Merged(spec, config))
        first.points.append(point)
        first.written.append(written)
        if config != first.config:
            check_merged_points(first.config, config, grid.axes)
            if config["label"] != first.config["label"]:  # then it names a setting that has no effect here
                first.config["label"] = None
    return merged


def _varying_axes(grid: Grid, extended: bool) -> list[str]:
    axes = [key for key in grid.axes if len({repr(point.get(key, default(key))) for point in grid.points}) > 1]
    return list(dict.fromkeys([*axes, "extend"])) if extended else axes


def _validations(halving: Halving, merged: dict[str, _Merged], builder: SpecBuilder) -> dict[str, EvalSpec]:
    """Returns the validation of each trial that trains past the first rung, by id."""
    contenders = {id: entry.spec for id, entry in merged.items() if entry.spec.schedule.steps > halving.rungs[0]}
    if not contenders:
        raise InputError(f"halving.rungs: no trial has more than {halving.rungs[0]} steps")
    return {id: halving.evaluation(spec, builder.sources) for id, spec in contenders.items()}


def _with_rungs(trial: Trial, halving: Halving, validation: EvalSpec) -> Trial:
    steps = sorted({*trial.eval_steps, *(rung for rung in halving.rungs if rung < trial.steps)})
    return replace(trial, eval_steps=tuple(steps), eval_sets=(*trial.eval_sets, _eval_set(validation)))


def _newest(recorded: Sequence[Versions]) -> Versions:
    """Returns the highest of each version. Trials that were superseded before a `regrade` have older ones."""
    return {name: max(own.get(name, 1) for own in recorded) for name in set().union(*recorded)}


def _halving(section: object, grid: Grid) -> Halving | None:
    if not section:
        return None
    key = "rollout.max_tokens"
    budget = {"max_tokens": max(point.get(key, default(key)) for point in grid.points)}
    return read_section(Halving, budget | section if isinstance(section, dict) else section, "halving")


def _extend(
    merged: dict[str, _Merged], sweep_file: SweepFile, builder: SpecBuilder
) -> dict[tuple[str, int, float], str]:
    """Adds a longer trial beside each that was extended and is still in the sweep."""
    extended = {}
    for extension in sweep_file.extensions:
        if parent := merged.get(extension["trial"]):
            steps = [*parent.config["extend"], {"steps": extension["steps"], "lr": extension["lr"]}]
            points = [point | {"extend": steps} for point in parent.points]
            spec = builder.make(_config(points[0]))
            config = spec.config.model_dump(mode="json")
            merged.setdefault(spec.id, _Merged(spec, config, points, parent.root or extension["trial"]))
            extended[extension["trial"], extension["steps"], extension["lr"]] = spec.id
    return extended


def _eval_set(evaluation: EvalSpec) -> EvalSet:
    return EvalSet(evaluation.key, evaluation.name, evaluation.kind, evaluation.asking, evaluation.graded)


def _config(point: Flat) -> TrialConfig:
    if "model.name" not in point:
        raise InputError("base: `model` is missing; give a hub id or a folder")
    try:
        return TrialConfig(**nest(point))
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _trial(spec: TrialSpec, entry: _Merged, axes: list[str], shared: bool, sources: Sources) -> Trial:
    def value(key: str) -> Any:
        own = lookup(entry.config, key)
        if key == "extend" and spec.schedule.steps:
            longer = (
                str(e.steps) if e.lr == spec.config.train.lr else f"{e.steps}@{e.lr:g}" for e in spec.config.extend
            )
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
        training_versions=versions_in_force(sources.training_versions),
        evaluation_versions=versions_in_force(sources.evaluation_versions),
    )
