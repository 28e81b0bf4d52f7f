"""Labels trials so that those which are not seeds of one another never look alike."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from pydantic import ValidationError

from curricle.results.gathering import Entry, Seeds, seeds_of
from curricle.results.measures import FIXED, column, labels, scalar
from curricle.sweep.keys import FREE_FORM, LEAVES, flatten, lookup, nest
from curricle_dashboards.analysis.arms import bucket
from curricle_datasets.core.errors import InputError
from curricle_datasets.settings import spell_path
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.identity import outside_id
from curricle_trainers.trial.normalize import ignores, normalize

KEYS = {column(key): key for key in LEAVES}
"""The setting that each column shows."""
OF_LEVELS = [key for key in LEAVES if key.startswith(("dataset.eval_", "dataset.filter.eval"))]
OF_ANSWERS = [key for key in LEAVES if key.startswith("eval.") and key not in ("eval.every", "eval.benchmarks")]


@dataclass
class Labels:
    """The columns of one setting's trials."""

    values: dict[str, Any] = field(default_factory=dict)
    inert: set[str] = field(default_factory=set)
    """The columns that have no effect on them."""


def evaluation_settings(entry: Entry) -> dict[str, Any]:
    """Returns the settings that change a trial's answers and not its weights, with each benchmark's own."""
    config = entry.trial.config
    found = {key: lookup(config, key) for key in OF_ANSWERS}
    for benchmark in config["eval"]["benchmarks"]:
        found |= {f"eval.{benchmark['name']}.{key}": value for key, value in benchmark.items() if key != "name"}
    return {key: scalar(key, value) for key, value in found.items() if value is not None}


def label(entries: Sequence[Entry], superseded: bool) -> dict[Entry, Labels]:
    """Returns each trial's labels: the sweeps' axes, and then whatever else tells apart those that would look alike."""
    table = _Table(seeds_of(entries))
    for name in dict.fromkeys(name for entry in entries for name in labels(entry.trial) if name != "trial"):
        table.add_axis(name)
    if superseded:
        table.add("superseded", lambda seeds: seeds.first.superseded)
    table.separate_training()
    table.separate_evaluation()
    found = {}
    for seeds, own in table.rows.items():
        for entry in seeds.entries:
            single = {name: entry.trial.config[name] for name in ("seed", "label") if name in own.values}
            found[entry] = Labels(own.values | single, own.inert)
    return found


class _Table:
    """A row of labels for each setting, which gains columns until no two rows are equal."""

    def __init__(self, settings: Sequence[Seeds]) -> None:
        self.rows = {seeds: Labels() for seeds in settings}

    def add(self, name: str, value: Callable[[Seeds], Any]) -> None:
        """Adds a column, with `value` of each setting."""
        for seeds, row in self.rows.items():
            row.values[name] = value(seeds)

    def add_axis(self, name: str) -> None:
        """Adds the column of a sweep's axis, which may be a plain setting in another sweep, or have no effect there."""
        key = KEYS.get(name, name)
        if name in ("seed", "label"):
            self.add(name, lambda _: None)
            return
        anywhere = any(key in entry.trial.axes for seeds in self.rows for entry in seeds.entries)
        tried = self._tried(key) if anywhere else []
        for seeds, row in self.rows.items():
            trial = seeds.first.trial
            written = [entry.trial.axes[key] for entry in seeds.entries if key in entry.trial.axes]
            if (None in written) if written else (anywhere and _is_inert(trial.config, key, tried)):
                row.inert.add(name)
            if key in FIXED:
                row.values[name] = labels(trial)[name]
            elif name in row.inert:
                row.values[name] = None
            elif written:
                row.values[name] = scalar(key, written[0])
            elif key == "extend":
                row.values[name] = seeds.first.training[name] if trial.config[key] else "none"
            else:
                row.values[name] = seeds.first.training.get(name, scalar(key, lookup(trial.config, key)))

    def separate_training(self) -> None:
        """Adds columns for what differs in training between rows that look alike."""
        pairs = [(a.first.training, b.first.training) for a, b in self._alike()]
        differing = {name for own, other in pairs for name in own | other if own.get(name) != other.get(name)}
        for name in sorted(differing - {*FIXED.values()}):
            key = KEYS.get(name, name)
            tried = self._tried(key)
            for seeds, row in self.rows.items():
                inert = _is_inert(seeds.first.trial.config, key, tried)
                row.values[name] = None if inert else seeds.first.training.get(name)
                row.inert = row.inert | {name} if inert else row.inert - {name}

        def path(seeds: Seeds) -> Any:
            return spell_path(seeds.first.trial.config["dataset"]["path"]) or None

        if any(a.content != b.content and path(a) != path(b) for a, b in self._alike()):
            self.add("dataset.path", path)
        self._add_origin("sweep", lambda seeds: seeds.content)

    def separate_evaluation(self) -> None:
        """Adds columns for what differs in evaluation between rows that look alike."""

        def asked(seeds: Seeds) -> dict[str, Any]:
            config = seeds.first.trial.config
            return evaluation_settings(seeds.first) | {key: scalar(key, lookup(config, key)) for key in OF_LEVELS}

        def causes(a: Seeds, b: Seeds) -> set[str]:
            own, other = asked(a), asked(b)
            # A benchmark that only one has is a difference of its own, whatever its settings.
            alone = tuple(f"eval.{name}." for name in a.first.keys.keys() ^ b.first.keys.keys())
            return {key for key in own | other if own.get(key) != other.get(key) and not key.startswith(alone)}

        for name in sorted({name for a, b in self._alike() for name in causes(a, b)}):
            for seeds, row in self.rows.items():
                row.values[name] = asked(seeds).get(name)
        if any(a.first.keys.keys() != b.first.keys.keys() for a, b in self._alike()):
            self.add("eval.benchmarks", lambda seeds: benchmark_names(seeds.first))
        for name in dict.fromkeys(name for seeds in self.rows for name in seeds.first.keys):
            self._add_origin(f"eval.{name}", lambda seeds, name=name: seeds.first.keys.get(name))

    def _add_origin(self, name: str, version: Callable[..., Hashable]) -> None:
        """Where no setting shows the difference, a column names the folder that each version comes from."""
        found: dict[Seeds, str] = {}
        for group in self._groups():
            versions, taken = bucket(group, version), set()
            for members in versions.values() if len(versions) > 1 else ():
                origin = min(entry.origin.name for seeds in members for entry in seeds.entries)
                origin += f" {members[0].first.trial.id[:6]}" if origin in taken else ""
                taken.add(origin)
                found |= dict.fromkeys(members, origin)
        if found:
            self.add(name, found.get)
            for seeds in self.rows.keys() - found.keys():
                self.rows[seeds].inert.add(name)

    def _groups(self) -> Iterable[list[Seeds]]:
        return bucket(self.rows, lambda seeds: tuple(self.rows[seeds].values.values())).values()

    def _alike(self) -> list[tuple[Seeds, Seeds]]:
        return [pair for group in self._groups() for pair in combinations(group, 2)]

    def _tried(self, key: str) -> list[Any]:
        """Returns the values that a setting has in the study."""
        values = (lookup(seeds.first.trial.config, key) for seeds in self.rows)
        return list({repr(value): value for value in values}.values())


def names_setting(name: str) -> bool:
    """Returns whether a column shows a setting as `--where` reads it, and not something that was worked out here."""
    return (name in KEYS and name != "eval.benchmarks") or name.rpartition(".")[0] in FREE_FORM


def benchmark_names(entry: Entry) -> str | None:
    """Returns the names of a trial's benchmarks as one label."""
    return ",".join(sorted(benchmark["name"] for benchmark in entry.trial.config["eval"]["benchmarks"])) or None


def _is_inert(config: dict[str, Any], key: str, tried: Sequence[Any]) -> bool:
    """Returns whether a setting of training has no effect on a trial, so that another value would be dropped."""
    if key not in LEAVES or outside_id(key) or key in ("model.name", "dataset.name", "algorithm.name"):
        return False
    own = lookup(config, key)
    # These may name plugins, which are not loaded to read a folder, and decide nothing here.
    left_out = ("dataset.name", "dataset.grader", "eval.")
    flat = {name: value for name, value in flatten(config, "config").items() if not name.startswith(left_out)}
    try:
        if ignores(TrialConfig(**nest(flat)), key):
            return True
        others = [value for value in tried if value != own][:1]
        changed = [normalize(TrialConfig(**nest(flat | {key: value}))) for value in others]
    except (InputError, ValidationError):
        return False
    return any(lookup(other.model_dump(mode="json"), key) == own for other in changed)
