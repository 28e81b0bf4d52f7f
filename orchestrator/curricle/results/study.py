"""One or more sweep folders, as the study that dashboards take. It only reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curricle.folder.records import Folder
from curricle.planning.trial import Trial, select
from curricle.redaction import redact
from curricle.results import gui, lengths
from curricle.results.copies import IDENTIFYING, Distinct
from curricle.results.gathering import Entry, gather
from curricle.results.labelling import Labels, benchmark_names, evaluation_settings, label, names_setting
from curricle.results.measures import labels, result_sets, split, trained_levels
from curricle.results.origins import PINNED
from curricle_dashboards import study
from curricle_datasets.catalog import grader_of
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.settings import spell_path
from curricle_trainers.storage import layout
from curricle_trainers.storage.evaluations import IMAGES_PER_LEVEL, METRIC_PREFIX, completion_rows
from curricle_trainers.storage.files import Record, read_bytes, read_end, readable
from curricle_trainers.storage.measures import HELD_OUT_LOSS, LOSS_MEASURE, MEASURES, metric_names, summarize_levels
from curricle_trainers.storage.rollouts import read_rollouts, steps_with_rollouts
from curricle_trainers.storage.store import Store

LEVELS = pa.schema(
    {"trial": pa.string(), "step": pa.int64(), "epoch": pa.float64(), "eval_set": pa.string()}
    | {"difficulty": pa.int64(), "split": pa.string(), "n": pa.int64()}
    | dict.fromkeys(MEASURES, pa.float64())
    | {"samples": pa.int64(), "pass_at_k": pa.float64(), "grader_timeouts": pa.int64()}
)
ROLLOUTS = pa.schema(
    dict.fromkeys(("step", "group", "sample", "difficulty"), pa.int64())
    | dict.fromkeys(("problem", "answer", "completion"), pa.string())
    | {"reward": pa.float64(), "response_length": pa.int64()}
    | dict.fromkeys(("correct", "format_ok", "truncated", "timed_out"), pa.bool_())
)
LOG_BYTES = 20_000
SUMMARIZED = ("index", "difficulty", "reward", "timed_out", *(measure.column for measure in MEASURES.values()))
"""The columns of completions from which a summary is made, besides the grader's metrics."""

LOSS_COLUMNS = (*IDENTIFYING, "sample", HELD_OUT_LOSS)
"""The columns of an evaluation that has no grader."""


@dataclass(frozen=True)
class _Stored:
    """One finished evaluation in one folder."""

    folder: Folder
    trial: Trial
    state: str
    key: str
    summary: Record

    def read(self, columns: Sequence[str] | None) -> pa.Table:
        """Returns those of `columns` that the completions have, or all. A metric is asked for without its prefix."""
        path = self.folder.store.evaluation_path(self.state, self.key, "parquet")
        try:
            with pq.ParquetFile(readable(path), pre_buffer=False) as file:
                stored = {name.removeprefix(METRIC_PREFIX): name for name in file.schema.names}
                if "accuracy" not in self.summary["levels"][0]:  # a held-out loss, whose other columns are empty
                    stored = {name: own for name, own in stored.items() if name in LOSS_COLUMNS}
                    columns = columns or list(stored)
                return file.read(columns and [stored[name] for name in columns if name in stored], use_threads=False)
        except (OSError, pa.ArrowException):
            raise InputError(
                f"{path} is missing or damaged. The `levels` table does without it; "
                f"for the rest, leave out trial {self.trial.id} or restore the file"
            ) from None


class FolderStudy(study.Study):
    """The trials of some folders. Each result is read from the first of a trial's folders that has it."""

    def __init__(self, folders: Sequence[Folder], where: Sequence[str] = (), superseded: bool = False) -> None:
        self.name = ", ".join(dict.fromkeys(f.sweep_of(f.latest())["document"]["name"] for f in folders))
        self.folders = list({str(folder.root): folder for folder in folders}.values())
        self._entries = _by_handle(gather(self.folders, superseded))
        self._stepped: dict[Folder, dict[str, list[int]]] = {}
        self._rolled: dict[Folder, dict[str, list[int]]] = {}
        self._distinct: dict[tuple[Folder, str, str, int], Distinct] = {}
        # A caller asks for one evaluation's answers and then its problems.
        self._find = lru_cache(maxsize=4)(self._look_up)
        self._gui: dict[str, bool] = {}
        own = label(list(self._entries.values()), superseded)
        described = [_describe(handle, entry, own[entry]) for handle, entry in self._entries.items()]
        self.columns = list(described[0].labels)
        self.values = {name: list(dict.fromkeys(t.labels[name] for t in described)) for name in self.columns}
        self.axes = [name for name in self.columns if name not in ("seed", "label") and len(self.values[name]) > 1]
        self.trials = [self._named(trial) for trial in described]
        for clause in where:
            self.trials = self._select(clause)
        graded = {own.graded for trial in self.trials for own in result_sets(self._entries[trial.id].trial)}
        measures = ({} if graded == {False} else MEASURES) | ({HELD_OUT_LOSS: LOSS_MEASURE} if False in graded else {})
        self.measures = {name: study.MeasureInfo(**vars(measure)) for name, measure in measures.items()}
        self.averages = _averages([self._entries[trial.id].trial for trial in self.trials])

    def metric_names(self) -> Iterator[str]:
        return (name for _, names in self._recorded for name in names)

    def sample_counts(self) -> Iterator[int]:
        return (samples for samples, _ in self._recorded)

    @cached_property
    def _recorded(self) -> list[tuple[int, list[str]]]:
        """The samples and the grader's metrics of each evaluation."""
        return [(summary["samples"], metric_names(summary["levels"])) for summary in self._summaries()]

    def _summaries(self) -> Iterator[Record]:
        for trial in self.trials:
            for step, eval_set in product(trial.eval_steps, trial.eval_sets):
                if stored := self._find(trial.id, step, eval_set):
                    yield stored.summary

    def levels(self, step: study.Step) -> pa.Table:
        rows = []
        for chosen in self.trials:
            trial = self._entries[chosen.id].trial
            for own, eval_set in product(chosen.at(step), result_sets(trial)):
                if stored := self._find(chosen.id, own, eval_set.name):
                    place = {"trial": chosen.id, "step": own, "epoch": own / trial.steps_per_epoch}
                    place |= {"eval_set": eval_set.name, "samples": stored.summary["samples"]}
                    levels = self._levels_of(stored)
                    rows += [place | row | {"split": split(trial, eval_set, row["difficulty"])} for row in levels]
        metrics = [pa.field(name, pa.float64()) for name in metric_names(rows)]
        return pa.Table.from_pylist(rows, pa.schema([*LEVELS, *metrics]))

    def answers(
        self, trial: str, step: int, eval_set: str, columns: Sequence[str] | None = None, copies: bool = False
    ) -> pa.Table | None:
        if not (stored := self._find(trial, step, eval_set)):
            return None
        table = stored.read(columns) if copies else self._distinct_of(stored).without_copies(stored.read(columns))
        return table.rename_columns([name.removeprefix(METRIC_PREFIX) for name in table.column_names])

    def problems(self, trial: str, step: int, eval_set: str) -> dict[int, str]:
        stored = self._find(trial, step, eval_set)
        return self._distinct_of(stored).names if stored else {}

    def actions(self, trial: str, step: int, eval_set: str) -> pa.Table | None:
        key = self._entries[trial].keys[eval_set]
        answers = self.answers(trial, step, eval_set, gui.READ) if self._gui.get(key, True) else None
        if not answers:
            return None
        self._gui[key] = all(gui.gold_in(answer.as_py()) for answer in answers["answer"])
        return gui.metrics(answers) if self._gui[key] else None

    def scenes(self, trial: str, step: int, eval_set: str) -> list[study.Scene]:
        answers = self.answers(trial, step, eval_set)
        levels: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for row in answers.to_pylist() if answers else ():
            if not row["sample"] and len(levels[row["difficulty"]]) < IMAGES_PER_LEVEL:
                levels[row["difficulty"]].append(row)
        rows = [row for members in levels.values() for row in members]
        return [study.Scene(key, row, gui.marks(row)) for row in rows if (key := gui.image_of(row))]

    def image(self, trial: str, key: str) -> bytes | None:
        for record in self._entries[trial].records if re.fullmatch("[0-9a-f]+", key) else ():
            with suppress(OSError):
                return read_bytes(layout.image_path(record.folder.root, key))
        return None

    def log(self, trial: str) -> str | None:
        record = self._entries[trial].records[0]
        if not record.status.log:
            return None
        root = record.folder.root
        try:
            end = read_end(root / record.status.log.removeprefix(str(root)).lstrip("/"), LOG_BYTES)
        except OSError:
            return None
        # Half a line could hold half a credential, which would not be recognised.
        whole = end if len(end) < LOG_BYTES else b"[...]\n" + end.partition(b"\n")[2]
        return redact(whole.decode(errors="replace"))

    def rollout_steps(self, trial: str) -> list[int]:
        furthest = max(self._entries[trial].records, key=lambda record: record.status.step)
        if furthest.folder not in self._rolled:
            self._rolled[furthest.folder] = steps_with_rollouts(furthest.folder.store)
        return list(furthest.trial.history.stored_steps(self._rolled[furthest.folder]))

    def training(self, trial: str, steps: Container[int] | None = None) -> pa.Table:
        store, states = self._trained(trial)
        records = {step: store.step(state) for step, state in states.items() if steps is None or step in steps}
        rows = {step: record["metrics"] for step, record in records.items() if record}
        found = dict.fromkeys(name for row in rows.values() for name in row)
        names = [*(name for name in found if "/" not in name), *sorted(name for name in found if "/" in name)]
        metrics = {name: pa.array([row.get(name) for row in rows.values()], pa.float64()) for name in names}
        return pa.table({"step": pa.array(list(rows), pa.int64())} | metrics)

    def rollouts(self, trial: str, step: study.Step) -> pa.Table:
        store, states = self._trained(trial)
        if step != "all":
            wanted = self._entries[trial].trial.steps if step == "final" else step
            states = {own: state for own, state in states.items() if own == wanted}
        rows: list[Record] = [
            row | {"step": own} for own, state in states.items() for row in read_rollouts(store, state)
        ]
        metrics = [pa.field(name, pa.float64()) for name in sorted({name for row in rows for name in row["metrics"]})]
        return pa.Table.from_pylist([row["metrics"] | row for row in rows], pa.schema([*ROLLOUTS, *metrics]))

    def lengths(self, tokenizer: str | None = None) -> pa.Table:
        axes = [axis for axis in self.axes if axis.startswith("dataset.") or axis == "sweep"]
        named = {
            ", ".join([t.labels["dataset"], *(f"{axis}={study.format_value(t.labels[axis])}" for axis in axes)]): t.id
            for t in self.trials
        }
        records = {name: self._entries[id].records[0] for name, id in named.items()}
        return pa.Table.from_pylist(lengths.measure(records, tokenizer))

    def _trained(self, trial: str) -> tuple[Store, dict[int, str]]:
        """Returns the store in which a trial got furthest, and the state of each step that it has there."""
        furthest = max(self._entries[trial].records, key=lambda record: record.status.step)
        folder, history = furthest.folder, furthest.trial.history
        if folder not in self._stepped:
            self._stepped[folder] = folder.store.steps_with_metrics()
        return folder.store, {step: history.state(step) for step in history.stored_steps(self._stepped[folder])}

    def _look_up(self, handle: str, step: int, eval_set: str) -> _Stored | None:
        entry = self._entries[handle]
        for record in entry.records if step <= entry.trial.steps else ():
            state, key = record.trial.history.state(step), entry.keys[eval_set]
            if summary := record.folder.store.evaluation(state, key):
                return _Stored(record.folder, record.trial, state, key, summary)
        return None

    def _distinct_of(self, stored: _Stored) -> Distinct:
        """Returns an evaluation's problems. All states are asked the same ones, so one Parquet tells for them all."""
        asked = sum(level["n"] for level in stored.summary["levels"])
        place = stored.folder, stored.key, stored.trial.config["model"]["name"], asked
        if place not in self._distinct:
            self._distinct[place] = Distinct.of(stored.read(IDENTIFYING))
        return self._distinct[place]

    def _levels_of(self, stored: _Stored) -> list[Record]:
        """Returns a summary's levels over distinct problems, as far as the completions can still be read."""
        levels: list[Record] = stored.summary["levels"]
        with suppress(InputError):
            if (distinct := self._distinct_of(stored)).firsts is not None:
                levels = [level | {"n": distinct.sizes[level["difficulty"]]} for level in levels]
                table = stored.read([*SUMMARIZED, *metric_names(levels)])
                levels = summarize_levels(completion_rows(distinct.without_copies(table)))
        return levels

    def _named(self, trial: study.TrialInfo) -> study.TrialInfo:
        """Returns the trial with a name that also has what tells it apart from those of other folders."""
        own = labels(self._entries[trial.id].trial)
        added = [axis for axis in self.axes if axis not in own and trial.labels[axis] is not None]
        parts = [f"{axis}={study.format_value(trial.labels[axis])}" for axis in added if axis != "superseded"]
        return replace(trial, name=" ".join([trial.name, *parts]))

    def _select(self, clause: str) -> list[study.TrialInfo]:
        """Returns the chosen trials that match a clause, which may name a column that is no setting."""
        name, equals, text = (part.strip() for part in clause.partition("="))
        if equals and name in self.columns and not names_setting(name):
            words = {word.strip().lower() for word in (text, *text.split(","))}
            if chosen := [trial for trial in self.trials if study.format_value(trial.labels[name]).lower() in words]:
                return chosen
            present = dict.fromkeys(study.format_value(trial.labels[name]) for trial in self.trials)
            raise InputError(f"--where {clause} matches no trial. Values there: {', '.join(present)}")
        records = []
        for trial in self.trials:
            entry = self._entries[trial.id]
            pinned = {key: value for key, value in entry.origin.pins.items() if value and key == name}
            own = replace(entry.trial, id=trial.planned_id if name in ("trial", "id") else trial.id)
            # A pin settles `auto`, but a value that was written still selects its trials.
            records += [own, replace(own, id=f"{own.id} pinned", axes=pinned)] if pinned else [own]
        ids = {record.id.removesuffix(" pinned") for record in select(records, [clause])}
        return [trial for trial in self.trials if (trial.planned_id if name in ("trial", "id") else trial.id) in ids]


def _by_handle(entries: Sequence[Entry]) -> dict[str, Entry]:
    """Returns the entries by their id in the study: the trial's id, numbered if several entries have it."""
    found, counts = {}, Counter[str]()
    for entry in entries:
        id = entry.trial.id
        counts[id] += 1
        found[id if counts[id] == 1 else f"{id}/{counts[id]}"] = entry
    return found


def _describe(handle: str, entry: Entry, own: Labels) -> study.TrialInfo:
    trial, status = entry.trial, entry.records[0].status
    training = {name: value for name, value in entry.training.items() if name != "model.revision"}
    return study.TrialInfo(
        id=handle,
        planned_id=trial.id,
        name=trial.name,
        labels=own.values,
        inert=frozenset(own.inert),
        settings=training | evaluation_settings(entry),
        conditions=_conditions(entry),
        state=status.state,
        error=status.error and redact(status.error),
        steps=trial.steps,
        switch_step=trial.switch_step,
        warm_started=trial.warm_history is not None,
        train_levels=trained_levels(trial),
        eval_steps=trial.eval_steps,
        level_set=next((s.name for s in trial.eval_sets if s.kind == "levels"), None),
        benchmarks=tuple(s.name for s in trial.eval_sets if s.kind == "benchmark"),
        warnings=tuple(status.warnings),
        step=status.step,
        steps_per_epoch=trial.steps_per_epoch,
    )


def _conditions(entry: Entry) -> dict[str, tuple[str, Any]]:
    """Returns a trial's `TrialInfo.conditions`."""
    config, origin = entry.trial.config, entry.origin
    model, dataset = config["model"]["name"], config["dataset"]
    found: dict[str, tuple[str, Any]] = {key: (model, origin.pins[key]) for key in PINNED}
    found |= {key: (f"{model} {dataset['name']}", value) for key, value in evaluation_settings(entry).items()}
    found["eval.benchmarks"] = dataset["name"], benchmark_names(entry)
    if origin.data:
        found["data file"] = spell_path(dataset["path"]), origin.data
    if origin.code:
        found["plugin code"] = "", origin.code
    if origin.reward:
        found["reward version"] = f"{dataset['name']} {dataset['grader']}", origin.reward
    benchmarks = {benchmark["name"]: benchmark for benchmark in config["eval"]["benchmarks"]}
    for eval_set in result_sets(entry.trial):
        # Asked in the same way, of the same source, the keys differ only by that source's rows or its grader.
        source = benchmarks[eval_set.name] if eval_set.kind == "benchmark" else dataset
        subject = digest(eval_set.asking, {key: value for key, value in source.items() if value is not None})
        found[f"eval.{eval_set.name}"] = subject, eval_set.key
    return found


def _averages(trials: Sequence[Trial]) -> dict[str, list[str]]:
    """Returns the default groups of benchmarks: by grader, which keeps mathematics apart from multiple choice."""
    groups = defaultdict(list)
    ungraded = {own.name for trial in trials for own in trial.eval_sets if not own.graded}
    for name, written in {b["name"]: b for trial in trials for b in trial.config["eval"]["benchmarks"]}.items():
        grader = written.get("grader") or "other"
        with suppress(InputError):
            grader = written.get("grader") or grader_of(name)
        groups["none" if name in ungraded else grader].append(name)
    return {f"average_{key}" if len(groups) > 1 else "average": names for key, names in groups.items() if names[1:]}
