"""One or more sweep folders, as the study that dashboards take. It only reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from curricle.folder import actions
from curricle.folder.records import Folder
from curricle.folder.results import (
    FIXED,
    MEASURES,
    column,
    decoding,
    evaluations,
    labels,
    result_sets,
    scalar,
    settings,
    split,
)
from curricle.folder.standing import Standing, standings
from curricle.sweep.source import redact
from curricle.trial import Trial, select
from curricle_dashboards import study
from curricle_datasets.catalog import grader_of, open_dataset
from curricle_datasets.errors import InputError
from curricle_datasets.hashing import digest
from curricle_datasets.settings import DatasetSettings
from curricle_trainers.files import read_bytes, readable

LEVELS = pa.schema(
    {"trial": pa.string(), "step": pa.int64(), "epoch": pa.float64(), "eval_set": pa.string()}
    | {"difficulty": pa.int64(), "split": pa.string(), "n": pa.int64()}
    | dict.fromkeys(MEASURES, pa.float64())
    | {"samples": pa.int64(), "pass_at_k": pa.float64(), "grader_timeouts": pa.int64()}
)
KEPT_IMAGES = 4


class FolderStudy(study.Study):
    def __init__(self, folders: Sequence[Folder], where: Sequence[str] = (), superseded: bool = False) -> None:
        self.name = ", ".join(dict.fromkeys(f.sweep_of(f.latest())["document"]["name"] for f in folders))
        self.folders, self._entries = folders, _gather(folders, superseded)
        self._stepped: dict[Folder, dict[str, list[int]]] = {}
        self._problems: dict[tuple[str, str], dict[int, str]] = {}
        self._gui: dict[str, bool] = {}
        described = _describe(list(self._entries.values()), superseded)
        chosen = {trial.id for trial in select((entry.trial for entry in self._entries.values()), where)}
        self.trials = [trial for trial in described if trial.id in chosen]
        self.columns = list(described[0].labels)
        self.values = {name: list(dict.fromkeys(t.labels[name] for t in described)) for name in self.columns}
        self.axes = [name for name in self.columns if name not in ("seed", "label") and len(self.values[name]) > 1]
        self.averages = _averages([self._entries[trial.id].trial for trial in self.trials])

    def levels(self, step: study.Step) -> pa.Table:
        rows = []
        for chosen in self.trials:
            trial, store = self._entries[chosen.id].trial, self._entries[chosen.id].folder.store
            for own, eval_set, summary in evaluations(store, trial, chosen.at(step)):
                place = {"trial": trial.id, "step": own, "epoch": own / trial.steps_per_epoch}
                place |= {"eval_set": eval_set.name, "samples": summary["samples"]}
                rows += [
                    place | row | {"split": split(trial, eval_set, row["difficulty"])} for row in summary["levels"]
                ]
        return pa.Table.from_pylist(rows, LEVELS)

    def answers(self, trial: str, step: int, eval_set: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        entry, key = self._entries[trial], self._key(trial, eval_set)
        if step > entry.trial.steps or not entry.folder.store.evaluation(entry.trial.history.state(step), key):
            return None
        path = entry.folder.store.evaluation_path(entry.trial.history.state(step), key, "parquet")
        try:
            with pq.ParquetFile(readable(path)) as file:
                return file.read(columns and [name for name in columns if name in file.schema.names], use_threads=False)
        except (OSError, pa.ArrowException):
            raise InputError(
                f"{path} is missing or damaged. The `levels` table does without it; "
                f"for the rest, leave out trial {trial} or restore the file"
            ) from None

    def problems(self, trial: str, step: int, eval_set: str) -> dict[int, str]:
        # The key has the prompt in it too, so different keys may well ask the same problems.
        place = self._key(trial, eval_set), self._entries[trial].trial.config["model"]["name"]
        if place not in self._problems:
            columns = ["index", "difficulty", "problem", "answer", "image"]
            answers, texts = self.answers(trial, step, eval_set, columns), defaultdict(list)
            for row in {row["index"]: row for row in (answers.to_pylist() if answers else ())}.values():
                texts[row["difficulty"]].append(actions.asked(row))
            self._problems[place] = {level: digest(asked) for level, asked in texts.items()}
        return self._problems[place]

    def actions(self, trial: str, step: int, eval_set: str) -> pa.Table | None:
        key = self._key(trial, eval_set)
        answers = self.answers(trial, step, eval_set, actions.READ) if self._gui.get(key, True) else None
        if not answers:
            return None
        self._gui[key] = all(actions.gold_in(answer.as_py()) for answer in answers["answer"])
        return actions.metrics(answers) if self._gui[key] else None

    def scenes(self, trial: str, step: int, eval_set: str) -> list[study.Scene]:
        answers = self.answers(trial, step, eval_set)
        levels: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for row in answers.to_pylist() if answers else ():
            if not row["sample"] and len(levels[row["difficulty"]]) < KEPT_IMAGES:
                levels[row["difficulty"]].append(row)
        rows = [row for members in levels.values() for row in members]
        return [study.Scene(key, row, actions.marks(row)) for row in rows if (key := actions.image_of(row))]

    def image(self, trial: str, key: str) -> bytes | None:
        with suppress(OSError):
            if re.fullmatch("[0-9a-f]+", key):
                return read_bytes(self._entries[trial].folder.root / "images" / f"{key}.jpg")
        return None

    def training(self, trial: str) -> pa.Table:
        folder, history = self._entries[trial].folder, self._entries[trial].trial.history
        if folder not in self._stepped:
            self._stepped[folder] = folder.store.stepped()
        records = {step: folder.store.step(history.state(step)) for step in history.among(self._stepped[folder])}
        rows = {step: record["metrics"] for step, record in records.items() if record}
        names = dict.fromkeys(name for row in rows.values() for name in row)
        metrics = {name: pa.array([row.get(name) for row in rows.values()], pa.float64()) for name in names}
        return pa.table({"step": pa.array(list(rows), pa.int64())} | metrics)

    def lengths(self) -> pa.Table:
        rows, axes = [], [axis for axis in self.axes if axis.startswith("dataset.")]
        named = {
            ", ".join([t.labels["dataset"], *(f"{axis}={study.spell(t.labels[axis])}" for axis in axes)]): t.id
            for t in self.trials
        }
        for name, id in named.items():
            written, source = self._entries[id].trial.config["dataset"], self._entries[id].folder.source()
            paths = {key: str(source.locate(written[key])) for key in ("path", "eval_path") if written[key]}
            try:
                dataset = open_dataset(DatasetSettings(**written | paths))
            except ValidationError:
                raise InputError(f"{name} needs a plugin, and reading a folder never runs its code") from None
            for problem in dataset.evaluation():
                words = {"problem": len(problem.problem.split()), "trace": len((problem.trace or "").split())}
                rows.append({"dataset": name, "difficulty": problem.difficulty} | words)
        return pa.Table.from_pylist(rows)

    def _key(self, trial: str, name: str) -> str:
        return next(s.key for s in result_sets(self._entries[trial].trial) if s.name == name)


def _gather(folders: Sequence[Folder], superseded: bool) -> dict[str, Standing]:
    """A trial in several folders is one trial, read from where it has got furthest."""

    def progress(entry: Standing) -> tuple[bool, bool, int, int]:
        return not entry.superseded, entry.status.state == "done", entry.status.step, len(entry.trial.eval_sets)

    found: dict[str, Standing] = {}
    for folder in folders:
        for entry in standings(folder, superseded):
            if entry.trial.id not in found or progress(entry) > progress(found[entry.trial.id]):
                found[entry.trial.id] = entry
    return found


def _describe(entries: list[Standing], superseded: bool) -> list[study.Trial]:
    flat = [
        {column(key): scalar(key, value) for key, value in settings(e.trial).items()} | decoding(e.trial)
        for e in entries
    ]
    own = [labels(entry.trial) for entry in entries]
    names = list(dict.fromkeys(name for row in own for name in row if name != "trial"))
    # One sweep's axis may be a plain setting in another.
    rows = [{name: row.get(name, known.get(name)) for name in names} for row, known in zip(own, flat, strict=True)]
    hidden = _hidden_axes(rows, flat)
    for entry, row, known in zip(entries, rows, flat, strict=True):
        row |= {name: known.get(name) for name in hidden} | ({"superseded": entry.superseded} if superseded else {})
    # Twins that are left differ in what no setting shows: a data file's content, or a task's version.
    if max(Counter(tuple(row.values()) for row in rows).values()) > 1:
        for entry, row in zip(entries, rows, strict=True):
            runs = [run for run in entry.folder.runs() if entry.trial.id in {t.id for t in entry.folder.trials_of(run)}]
            row["sweep"] = runs[-1].record["sweep"][:6]
    return [
        study.Trial(
            id=entry.trial.id,
            name=entry.trial.name,
            labels=row,
            inert=frozenset(column(key) for key, value in entry.trial.axes.items() if value is None),
            settings=known,
            state=entry.status.state,
            error=entry.status.error and redact(entry.status.error),
            steps=entry.trial.steps,
            switch_step=entry.trial.switch_step,
            train_levels=entry.trial.train_levels,
            eval_steps=entry.trial.eval_steps,
            level_set=next((s.name for s in entry.trial.eval_sets if s.kind == "levels"), None),
            benchmarks=tuple(s.name for s in entry.trial.eval_sets if s.kind == "benchmark"),
        )
        for entry, row, known in zip(entries, rows, flat, strict=True)
    ]


def _hidden_axes(rows: list[dict[str, Any]], flat: list[dict[str, Any]]) -> list[str]:
    """The settings that differ among trials whose labels would make them seeds of one another."""
    first: dict[tuple[Any, ...], dict[str, Any]] = {}
    found: set[str] = set()
    for row, known in zip(rows, flat, strict=True):
        other = first.setdefault(tuple(value for name, value in row.items() if name not in ("seed", "label")), known)
        found.update(name for name in known.keys() | other.keys() if known.get(name) != other.get(name))
    return sorted(found - {*FIXED.values(), *rows[0]})


def _averages(trials: Sequence[Trial]) -> dict[str, list[str]]:
    """Benchmarks with one grader are averaged together, which keeps mathematics apart from multiple choice."""
    groups = defaultdict(list)
    for name, written in {b["name"]: b for trial in trials for b in trial.config["eval"]["benchmarks"]}.items():
        grader = written.get("grader") or "other"
        with suppress(InputError):
            grader = written.get("grader") or grader_of(name)
        groups[grader].append(name)
    return {f"average_{key}" if len(groups) > 1 else "average": names for key, names in groups.items() if names[1:]}
