"""An evaluation in the folder: every completion in Parquet, then a summary by difficulty.

pyarrow is imported only to read or write one, so training alone does without it.
"""

import time
from typing import TYPE_CHECKING

from curricle_datasets.core.errors import InputError
from curricle_datasets.problem import Grade, checked_metrics
from curricle_trainers.storage.files import ABSENT, Record, read_bytes, write_bytes, write_json
from curricle_trainers.storage.measures import MEASURES, metric_names, summarize_levels
from curricle_trainers.storage.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

COLUMNS = {
    "index": "int64",
    "sample": "int64",
    "difficulty": "int64",
    "problem": "string",
    "answer": "string",
    "completion": "string",
    "response_length": "int64",
    "truncated": "bool",
    "correct": "bool",
    "format_ok": "bool",
    "reward": "float64",
    "timed_out": "bool",
    "request": "string",
}
"""The columns of every completion, with their Arrow types. `image` and the grader's metrics follow, if any has them."""
METRIC_PREFIX = "metrics."
"""Begins the name of a grader metric's column in Parquet. In a row, all of them are the one dict `metrics`."""
IMAGES_PER_LEVEL = 4
"""The folder keeps the images of this many problems of each level, for the report."""

_TABLE_COLUMNS = """
    trial model dataset curriculum algorithm capo_switch seed label extend sweep superseded step epoch eval_set split n
    samples seeds trials missing pooled image pass_at_k grader_timeouts metrics metric_counts in_dist ood gap group
"""
_STEP_METRICS = """
    loss grad_norm lr value_loss critic_grad_norm entropy capo_phase capo_kept_share trained_share clip_share
    logprob_gap kl kl_coef target_difficulty tokens seconds tokens_per_second shaped_reward sampled_prompts kept_prompts
    set_aside_share reward_std uniform_group_share batch_share
"""
RESERVED_NAMES = frozenset([*COLUMNS, *MEASURES, *_TABLE_COLUMNS.split(), *_STEP_METRICS.split()])
"""The names that a grader's metric would stand beside, in a table or among a training step's metrics."""


def grade_columns(grade: Grade) -> Record:
    """Returns a grade as the fields of a completion's row. Raises InputError for a metric with one of our names.

    Every field is always there, so `row | grade_columns(grade)` leaves nothing of an earlier grade.
    """
    # A plugin's grade may hold NumPy's types, or be of a subclass that skips the checks.
    metrics = checked_metrics(grade.metrics)
    for name in metrics:
        if name.lower() in RESERVED_NAMES or name.endswith(("_low", "_high")):
            raise InputError(
                f"Grade.metrics: {name!r} is taken, by one of Curricle's own columns or by the end of an interval "
                f"(_low, _high). Give it another name, such as {name}_value"
            )
    flags = {name: bool(getattr(grade, name)) for name in ("correct", "format_ok", "timed_out")}
    return flags | {"reward": float(grade.reward), "metrics": metrics}


def write_evaluation(store: Store, state: str, key: str, rows: list[Record], notes: Record) -> None:
    """Writes an evaluation's completions, and then the summary that marks it as finished, with `notes` in it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    levels = summarize_levels(rows)
    columns = COLUMNS | {"image": "string"} if any(row.get("image") for row in rows) else COLUMNS
    table = pa.Table.from_pylist(rows, pa.schema({name: pa.type_for_alias(kind) for name, kind in columns.items()}))
    for name in metric_names(levels):
        values = pa.array([row.get("metrics", {}).get(name) for row in rows], pa.float64())
        table = table.append_column(METRIC_PREFIX + name, values)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    write_bytes(store.evaluation_path(state, key, "parquet"), sink.getvalue().to_pybytes())
    write_json(store.evaluation_path(state, key), notes | {"time": time.time(), "levels": levels})


def completion_rows(table: "pa.Table") -> list[Record]:
    """Returns the rows of a stored table of completions, each with the `metrics` that it has."""
    columns = [column for column in table.column_names if column.startswith(METRIC_PREFIX)]
    rows: list[Record] = table.to_pylist()
    for row in rows:
        values = {column.removeprefix(METRIC_PREFIX): row.pop(column) for column in columns}
        row["metrics"] = {name: value for name, value in values.items() if value is not None}
    return rows


def find_completions(store: Store, state: str, key: str) -> list[Record] | None:
    """Returns an evaluation's completions, or None if their file is missing or damaged."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        content = read_bytes(store.evaluation_path(state, key, "parquet"))
    except ABSENT:
        return None
    try:
        table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        return completion_rows(table) if COLUMNS.keys() - {"request"} <= set(table.column_names) else None
    except (OSError, ValueError, pa.ArrowException):
        return None


def read_completions(store: Store, state: str, key: str) -> list[Record]:
    """Returns an evaluation's completions. Raises InputError if their file is missing or damaged."""
    rows = find_completions(store, state, key)
    if rows is None:
        raise InputError(
            f"{store.evaluation_path(state, key, 'parquet')} is missing or damaged. Restore it, or delete the .json "
            "of the same name to go on without that evaluation"
        )
    return rows
