"""What a sweep folder records of a trial: enough to find and label its results with no settings code."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from curricle.sweep.keys import canonical, flatten, lookup, with_defaults
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.section import spell_levels
from curricle_trainers.trial.history import History


@dataclass(frozen=True)
class EvalSet:
    """One of a trial's evaluations as recorded. `key` names its files, and `asking` is the key of its prompts."""

    key: str
    name: str
    kind: str
    asking: str
    graded: bool = True
    """Whether it has verdicts. Otherwise its only measure is the held-out loss."""

    def to_json(self) -> dict[str, Any]:
        """Returns its record, which for a graded one is as in the first release."""
        return {name: value for name, value in vars(self).items() if (name, value) != ("graded", True)}


@dataclass(frozen=True)
class Trial:
    """One point of the grid as a folder records it. Its fields are part of the stored format."""

    id: str
    name: str
    config: dict[str, Any]
    """Every setting. Those without effect are at their defaults."""
    axes: dict[str, Any]
    """Its value on each axis of the sweep, or None where the axis has no effect on it."""
    steps: int
    steps_per_epoch: int
    switch_step: int
    train_levels: tuple[int, ...]
    eval_steps: tuple[int, ...]
    eval_sets: tuple[EvalSet, ...]
    history: History
    warm_history: History | None
    shared: bool
    content: str | None = None
    """Names what decides its weights and no setting shows: its data's rows, and the code of its reward, algorithm and
    curriculum. Seeds of one setting have the same. None in the records of the first release."""
    training_versions: dict[str, int] = field(default_factory=dict)
    """The behaviour versions of the built-in tasks and graders with which it trains. An absent one is at 1."""
    evaluation_versions: dict[str, int] = field(default_factory=dict)
    """The same for its evaluations, which `regrade` renews."""

    @property
    def switch(self) -> float:
        """CAPO's switch point as a fraction of the steps, however it was given."""
        by_step = self.config["capo"]["switch_step"] and self.steps and self.switch_step / self.steps
        return float(by_step or self.config["capo"]["switch"])

    def value(self, key: str) -> Any:
        """Returns the trial's value of a dotted setting, as tables and `--where` see it."""
        if self.axes.get(key) is not None:
            return self.axes[key]
        return self.switch if key == "capo.switch" else lookup(self.config, key)

    def to_json(self) -> dict[str, Any]:
        """Returns the trial's record."""
        own = {"eval_sets": [s.to_json() for s in self.eval_sets], "history": vars(self.history)}
        return vars(self) | own | {"warm_history": self.warm_history and vars(self.warm_history)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Returns the trial of a record, which an earlier release may have written."""

        def history(fields: dict[str, Any]) -> History:
            return History(fields["origin"], tuple(map(tuple, fields["segments"])))

        own: dict[str, Any] = {
            "config": with_defaults(record["config"]),
            "train_levels": tuple(record["train_levels"]),
            "eval_steps": tuple(record["eval_steps"]),
            "eval_sets": tuple(EvalSet(**fields) for fields in record["eval_sets"]),
            "history": history(record["history"]),
            "warm_history": record["warm_history"] and history(record["warm_history"]),
        }
        return cls(**record | own)


def format_value(key: str, value: Any) -> str:
    """Returns a setting's value as a person would write it."""
    if key.endswith("_levels") and value:
        return spell_levels(value)
    if key.endswith("path") and isinstance(value, list):
        return "+".join(value)
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def select(trials: Iterable[Trial], where: Sequence[str]) -> list[Trial]:
    """Returns the trials that match every `key=value`. Values separated by commas mean any of them."""
    chosen = list(trials)
    for clause in where:
        name, equals, text = (part.strip() for part in clause.partition("="))
        if not equals:
            raise InputError(f"--where {clause}: expected key=value, such as algorithm=ppo")
        words = [text, *(word.strip() for word in re.sub(r"^\[|\]$", "", text).split(","))]
        if name in ("trial", "id", "name"):
            found = {trial.id: trial.name if name == "name" else trial.id for trial in chosen}
            accepted: list[Any] = words
        else:
            (key,) = flatten({"capo.switch" if name == "capo_switch" else name: text}, "--where")
            found = {trial.id: trial.value(key) for trial in chosen}
            accepted = [_value(key, word) for word in words]
        chosen = [
            trial for trial in chosen if found[trial.id] in accepted or format_value(name, found[trial.id]) in words
        ]
        if not chosen:
            present = list(dict.fromkeys(format_value(name, value) for value in found.values()))
            raise InputError(f"--where {clause} matches no trial. Values there: {', '.join(present[:20])}")
    return chosen


def _value(key: str, word: str) -> Any:
    try:
        return canonical(key, word, "--where")
    except InputError:  # perhaps a plugin's name, and plugins are not loaded to read a folder
        return word
