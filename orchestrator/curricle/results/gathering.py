"""Finds the distinct trials of several folders, and which of them are seeds of one another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from curricle.folder.entries import TrialEntry, trial_entries
from curricle.folder.records import Folder
from curricle.planning.trial import Trial
from curricle.results.measures import column, result_sets, scalar, settings, trained_levels
from curricle.results.origins import Origin, origins
from curricle.sweep.keys import LEAVES, default
from curricle_dashboards.analysis.arms import bucket
from curricle_trainers.algorithms.settings import KL_ESTIMATORS
from curricle_trainers.trial.identity import outside_id

DEFAULTS = {key: default(key) for key in LEAVES if not outside_id(key)}
"""The defaults of the settings of training, for records that are older than some of them."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One trial, made and evaluated in one way, with every folder that has it."""

    trial: Trial
    """The trial, with the evaluations and axes of all those folders."""
    records: tuple[TrialEntry, ...]
    """Its entry in each folder. The one in which it has got furthest comes first."""
    origin: Origin

    @property
    def superseded(self) -> bool:
        """Whether only earlier sweeps of its folders had it."""
        return self.records[0].superseded

    @cached_property
    def keys(self) -> dict[str, str]:
        """The key of each evaluation set, which names all that decides its result."""
        return {eval_set.name: eval_set.key for eval_set in result_sets(self.trial)}

    @cached_property
    def training(self) -> dict[str, Any]:
        """The settings and pins that determine its weights, by column, each in one spelling."""
        known = DEFAULTS | settings(self.trial)
        implied = {
            "algorithm.clip_high": known["algorithm.clip"],
            "algorithm.kl_estimator": KL_ESTIMATORS[known["algorithm.kl_in"]],
            "lora.alpha": known["lora.rank"],
        }
        known |= {key: None for key, value in implied.items() if known[key] == value}
        if not known["dataset.train_levels"] and not known["warm_start.train_levels"]:
            known["dataset.train_levels"] = list(trained_levels(self.trial))
        return {column(key): scalar(key, value) for key, value in known.items()} | self.origin.pins


def gather(folders: Sequence[Folder], superseded: bool) -> list[Entry]:
    """Returns the folders' trials. One that several have counts once, unless they made or evaluated it differently."""
    found = [record for folder in folders for record in trial_entries(folder, superseded)]
    copies = [Entry(own.trial, (own,), origin) for own, origin in zip(found, origins(found), strict=True)]
    entries = []
    for same_id in bucket(copies, lambda copy: copy.trial.id).values():
        merged: list[Entry] = []
        for copy in sorted(same_id, key=lambda copy: (-len(copy.keys), sorted(copy.keys.items()))):
            place = next((place for place, entry in enumerate(merged) if _agree(entry, copy)), None)
            if place is None:
                merged.append(copy)
            else:
                merged[place] = _merge(merged[place], copy)
        entries += merged
    order = {id(record): place for place, record in enumerate(found)}
    return sorted(entries, key=lambda entry: min(order[id(record)] for record in entry.records))


def _agree(entry: Entry, copy: Entry) -> bool:
    if entry.origin.pins != copy.origin.pins:
        return False
    if any(entry.keys.get(name, key) != key for name, key in copy.keys.items()):
        return False
    # Further benchmarks are labelled with the entry's settings, so they must have been asked under them.
    own, other = (one.trial.config["eval"] for one in (entry, copy))
    shared = (own.keys() | other.keys()) - {"every", "benchmarks"}
    return copy.keys.keys() <= entry.keys.keys() or all(own.get(key) == other.get(key) for key in shared)


def _merge(entry: Entry, copy: Entry) -> Entry:
    def progress(record: TrialEntry) -> tuple[bool, bool, int]:
        return not record.superseded, record.status.state == "done", record.status.step

    trial, other = entry.trial, copy.trial
    more = [benchmark for benchmark in other.config["eval"]["benchmarks"] if benchmark["name"] not in entry.keys]
    evaluation = trial.config["eval"] | {"benchmarks": [*trial.config["eval"]["benchmarks"], *more]}
    both = replace(
        trial,
        config=trial.config | {"eval": evaluation, "label": trial.config["label"] or other.config["label"]},
        axes=trial.axes | {key: value for key, value in other.axes.items() if key not in trial.axes},
        eval_steps=tuple(sorted({*trial.eval_steps, *other.eval_steps})),
        eval_sets=(*trial.eval_sets, *(own for own in result_sets(other) if own.name not in entry.keys)),
        content=trial.content or other.content,
    )
    return Entry(both, tuple(sorted((*entry.records, *copy.records), key=progress, reverse=True)), entry.origin)


@dataclass(frozen=True, eq=False)
class Seeds:
    """The trials that differ in nothing but their seed."""

    entries: tuple[Entry, ...]
    content: str
    """A name that is equal among groups with the same settings that have the same data and code too."""

    @property
    def first(self) -> Entry:
        """The entry that stands for them all."""
        return self.entries[0]


def seeds_of(entries: Sequence[Entry]) -> list[Seeds]:
    """Returns the entries in groups whose results may be averaged as those of one setting."""

    def setting(entry: Entry) -> frozenset[tuple[str, Any]]:
        return frozenset((name, value) for name, value in entry.training.items() if name != "seed")

    found = []
    for alike in bucket(entries, setting).values():
        for content, members in _by_content(alike).items():
            groups = bucket(members, lambda entry: (entry.superseded, frozenset(entry.keys.items())))
            found += [Seeds(tuple(group), content) for group in groups.values()]
    order = {entry: place for place, entry in enumerate(entries)}
    return sorted(found, key=lambda seeds: order[seeds.first])


def _by_content(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Splits trials with the same settings by their data and code."""
    if all(entry.trial.content for entry in entries):
        names = {entry: str(entry.trial.content) for entry in entries}
    else:
        names = _linked(entries)
    found: dict[str, list[Entry]] = defaultdict(list)
    for name, members in bucket(entries, names.__getitem__).items():
        # Two ids for one seed, or two contents, prove a difference that the files do not show: a task's version.
        twins = len({entry.trial.id for entry in members}) > len({entry.trial.config["seed"] for entry in members})
        mixed = len({entry.trial.content for entry in members} - {None}) > 1
        for entry in members:
            found[f"{name} {entry.trial.content or entry.origin.name}" if twins or mixed else name].append(entry)
    return found


def _linked(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Names the content of trials whose records lack it: they are alike if they share their inputs, id or content."""
    groups: list[set[str]] = []
    for entry in entries:
        inputs = f"{entry.origin.data} {entry.origin.code} {entry.origin.reward}"
        own = {entry.trial.id, entry.trial.content or entry.trial.id, inputs}
        joined = own.union(*(group for group in groups if group & own))
        groups = [*(group for group in groups if not group & own), joined]
    return {entry: min(next(group for group in groups if entry.trial.id in group)) for entry in entries}
