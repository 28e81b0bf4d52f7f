"""The files that MLflow shows: a trial's sample completions, and the sweep's report and tables."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from curricle.folder.records import Folder
from curricle.planning.trial import Trial
from curricle.results import provenance
from curricle.results.measures import evaluations
from curricle_trainers.storage.files import readable
from curricle_trainers.storage.store import Store

SAMPLES = "samples.json"
SAMPLES_TAG = {"mlflow.loggedArtifacts": json.dumps([{"path": SAMPLES, "type": "table"}])}
"""The tag that makes the UI show the file as a table."""
COLUMNS = ("difficulty", "correct", "problem", "completion", "answer", "format_ok")
PER_LEVEL = 4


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
