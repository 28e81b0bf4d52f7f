"""The files that MLflow shows: a trial's figure, sample completions and rollouts, and the sweep's report and tables."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow.parquet as pq

from curricle.folder.records import Folder
from curricle.planning.trial import Trial
from curricle.results import provenance
from curricle.results.measures import evaluations
from curricle_dashboards.study import Study
from curricle_trainers.storage.files import readable
from curricle_trainers.storage.layout import MLFLOW_ARTIFACTS
from curricle_trainers.storage.rollouts import read_rollouts
from curricle_trainers.storage.store import Store

SAMPLES = "samples.json"
ROLLOUTS = "rollouts.json"
TRIAL_TABLES = {"samples": SAMPLES, "rollouts": ROLLOUTS}
FIGURE = "accuracy.svg"
FILES = TRIAL_TABLES | {"figure": FIGURE, "report": "report.html", "tables": "levels.csv"}
"""A file that each kind of artifact always has."""
OTHER_FILES = ("sweep.yaml", "summary.csv", "benchmarks.csv")
COLUMNS = ("difficulty", "correct", "problem", "completion", "answer", "format_ok")
PER_LEVEL = 4
ROLLOUT_COLUMNS = ("group", "difficulty", "reward", "correct", "problem", "completion", "answer", "truncated")
ROLLOUT_STEPS = 10
"""A run shows the rollouts of this many evenly spaced steps, and those of its first and last."""


def tables_tag(files: Iterable[str]) -> dict[str, str | None]:
    """Returns the tag that makes the UI show these files as tables."""
    tables = [{"path": file, "type": "table"} for file in files]
    return {"mlflow.loggedArtifacts": json.dumps(tables)} if tables else {}


def rollout_steps(trial: Trial, stored: Sequence[int], running: bool) -> list[int]:
    """Returns those of the `stored` steps whose rollouts a run shows. They seldom change while it is running."""
    spaced = {1, *(math.ceil(trial.steps * part / ROLLOUT_STEPS) for part in range(1, ROLLOUT_STEPS + 1))}
    return [step for step in stored if step in spaced or (step == stored[-1] and not running)]


def write_rollouts(store: Store, trial: Trial, steps: Iterable[int], out: Path) -> None:
    """Writes the rollouts that a trial kept at these steps."""
    rows = [
        [step, *(row[name] for name in ROLLOUT_COLUMNS)]
        for step in steps
        for row in read_rollouts(store, trial.history.state(step))
    ]
    (out / ROLLOUTS).write_text(json.dumps({"columns": ["step", *ROLLOUT_COLUMNS], "data": rows}))


def write_samples(store: Store, trial: Trial, out: Path) -> None:
    """Writes a trial's final completions of each level's first problems, which are the same in every run."""
    rows = []
    for step, eval_set, _ in evaluations(store, trial, [trial.steps]):
        path = store.evaluation_path(trial.history.state(step), eval_set.key, "parquet")
        with pq.ParquetFile(readable(path)) as file:
            answers = file.read([*COLUMNS, "sample"], use_threads=False).to_pylist()
        seen: Counter[int] = Counter()
        for row in (row for row in answers if row["sample"] == 0):
            seen[row["difficulty"]] += 1
            if seen[row["difficulty"]] <= PER_LEVEL:
                rows.append([*(row[name] for name in COLUMNS), eval_set.name])
    (out / SAMPLES).write_text(json.dumps({"columns": [*COLUMNS, "eval_set"], "data": rows}))


def write_figure(study: Callable[[], Study], trial: Trial, out: Path) -> None:
    """Writes a trial's figure of accuracy by difficulty."""
    from curricle_dashboards.figures import canvas, kinds

    own = copy(study())
    own.trials = [info for info in own.trials if info.id == trial.id]
    chart = kinds.chart(own, "accuracy")
    panels = [replace(panel, title=trial.name) for panel in chart.panels]
    (out / FIGURE).write_bytes(canvas.render(replace(chart, panels=panels), ".svg"))


def lost(uri: str) -> list[str]:
    """Returns the kinds of artifact whose files are not in a run's directory, if that is on this machine."""
    directory = Path(url2pathname(urlsplit(uri).path))
    return [name for name, file in FILES.items() if uri.startswith("file:") and not (directory / file).exists()]


def remove_all(root: Path) -> None:
    """Deletes the files that were made for the runs of an earlier database. Any that a user added stay."""
    for directory in (root / MLFLOW_ARTIFACTS).glob("*/artifacts"):
        for file in (*FILES.values(), *OTHER_FILES):
            (directory / file).unlink(missing_ok=True)
        with suppress(OSError):
            directory.rmdir()
            directory.parent.rmdir()


def write_tables(folder: Folder, out: Path) -> None:
    """Writes the sweep file, and as CSV each of the main tables that applies to it."""
    # SciPy is slow to import, and the first metrics should not wait for it.
    from curricle.results.export import open_study
    from curricle_dashboards.tables import formats, make

    (out / "sweep.yaml").write_text(provenance.sweep_file(folder), encoding="utf-8")
    kinds = {eval_set.kind for trial in folder.trials() for eval_set in trial.eval_sets}
    applies = {"levels": True, "summary": "levels" in kinds, "benchmarks": "benchmark" in kinds}
    with open_study([folder]) as study:
        for table in filter(applies.get, applies):
            formats.write(make.make_table(study, table), out / f"{table}.csv")


def write_report(folder: Folder, out: Path) -> None:
    """Writes the sweep's `report.html`."""
    from curricle.results import export

    with export.open_study([folder]) as study:
        export.write_report(study, out / "report.html")
