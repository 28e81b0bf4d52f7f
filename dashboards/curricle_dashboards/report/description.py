"""What was studied: in sentences for the reader, and as the settings and trials that the page's pickers choose from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from curricle_dashboards.analysis.arms import Arm, show
from curricle_dashboards.figures import palette
from curricle_dashboards.report.wording import counted, listed, nouns
from curricle_dashboards.study import Study, TrialInfo, format_value, spell_levels
from curricle_dashboards.tables.formats import printable

MAX_NAMED = 12
STATES = {"done": "finished", "failed": "failed", "running": "running", "pending": "waiting", "stopped": "stopped"}


def studied(study: Study, arms: Sequence[Arm]) -> list[str]:
    """Returns sentences that name the models, tasks and methods, and say how far the trials have got."""
    trained = [arm for arm in arms if arm.first.steps]
    models, tasks = (_named(trained or arms, axis) for axis in ("model", "dataset"))
    said = [f"This study evaluated {models} on {tasks}, with no training."]
    if trained:
        said = [f"This study trained {models} on {tasks}, with {_named(trained, 'algorithm')}."]
    others = [axis for axis in study.axes if axis not in ("model", "dataset", "algorithm")]
    if varied := [_named(arms, axis) for axis in others if _values(arms, axis)[1:]]:
        said.append(f"It compares {listed(varied)}.")
    for task in dict.fromkeys(arm.first.labels["dataset"] for arm in trained if arm.first.level_set):
        own = (arm.first.train_levels for arm in trained if arm.first.labels["dataset"] == task)
        if levels := [spell_levels(levels) for levels in dict.fromkeys(own) if any(levels)]:
            said.append(f"On {task}, training used the difficulty levels {' or '.join(levels)}.")
    if benchmarks := list(dict.fromkeys(name for trial in study.trials for name in trial.benchmarks)):
        said.append(f"It was tested on {'the benchmarks' if benchmarks[1:] else 'the benchmark'} {listed(benchmarks)}.")
    fewest, most = (end(len(arm.trials) for arm in trained or arms) for end in (min, max))
    seeds = ("" if fewest == most else f"{fewest} to ") + counted(most, "seed")
    states = Counter(trial.state for trial in study.trials)
    progress = listed(
        f"{f'{count:,}' if len(states) > 1 else 'all'} {STATES[state]}" for state, count in states.most_common()
    )
    trials = counted(len(study.trials), "trial")
    return [*said, f"It has {counted(len(arms), 'setting')} and {seeds}, in {trials}: {progress}."]


def _values(arms: Sequence[Arm], axis: str) -> list[str]:
    values = dict.fromkeys(arm.first.labels[axis] for arm in arms if not arm.ignores(axis))
    return [str(value) if axis == "model" else format_value(value) for value in values]


def _named(arms: Sequence[Arm], axis: str) -> str:
    values, (one, many) = _values(arms, axis), nouns(axis)
    if not values[1:]:
        return f"the {one} {values[0]}"
    more = [f"{len(values) - MAX_NAMED} more"] if values[MAX_NAMED:] else []
    return f"{len(values)} {many} ({listed([*values[:MAX_NAMED], *more])})"


def axes_of(study: Study) -> list[str]:
    """Returns the columns that name a setting on the page."""
    return [*study.axes, *(["label"] if "label" in study.columns else [])] or ["algorithm"]


def choices(study: Study, arms: Sequence[Arm]) -> dict[str, Any]:
    """Returns the page's axes with each value's look, its settings, and its trials."""
    axes, places = axes_of(study), {trial.id: place for place, trial in enumerate(study.trials)}

    def value(axis: str, own: Any) -> dict[str, Any]:
        among = study.values[axis]
        colour, marker = palette.style(axis, own, among)
        look = {"colour": colour, "marker": marker, "dashes": palette.dashes(axis, own, among)}
        return {"text": text_of(own), "name": printable(show(axis, own, among))} | look

    def setting(arm: Arm) -> dict[str, Any]:
        first = arm.first
        return {
            "values": {axis: text_of(first.labels[axis]) for axis in axes},
            "ignores": [axis for axis in axes if arm.ignores(axis) or (axis, first.labels[axis]) == ("label", None)],
            "trials": [places[trial.id] for trial in sorted(arm.trials, key=lambda trial: trial.labels["seed"])],
            "steps": first.steps,
            "evalSteps": first.eval_steps,
            "stepsPerEpoch": first.steps_per_epoch,
            "switchStep": first.switch_step,
            "trainLevels": first.train_levels,
            "levelSet": first.level_set,
        }

    present = {axis: dict.fromkeys(arm.first.labels[axis] for arm in arms) for axis in axes}
    return {
        "axes": [{"name": axis, "values": [value(axis, own) for own in present[axis]]} for axis in axes],
        "settings": list(map(setting, arms)),
        "trials": list(map(_trial, study.trials)),
    }


def text_of(value: Any) -> str:
    """Returns a value as `--where` takes it. Two that `format_value` would round alike stay apart."""
    text = format_value(value)
    return repr(value) if isinstance(value, float) and float(text) != value else text


def _trial(trial: TrialInfo) -> dict[str, Any]:
    names = {"id": trial.id, "plannedId": trial.planned_id, "name": trial.name, "seed": trial.labels["seed"]}
    return names | {"state": trial.state, "step": trial.step, "error": trial.error, "warnings": trial.warnings}
