"""An evaluation in the folder: every completion in Parquet, then a summary by difficulty."""

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq

from curricle_datasets.core.errors import InputError
from curricle_datasets.problem import Grade
from curricle_trainers.storage.files import ABSENT, Record, read_bytes, write_bytes, write_json
from curricle_trainers.storage.store import Store

SCHEMA = pa.schema(
    {
        "index": pa.int64(),
        "sample": pa.int64(),
        "difficulty": pa.int64(),
        "problem": pa.string(),
        "answer": pa.string(),
        "completion": pa.string(),
        "response_length": pa.int64(),
        "truncated": pa.bool_(),
        "correct": pa.bool_(),
        "format_ok": pa.bool_(),
        "reward": pa.float64(),
        "timed_out": pa.bool_(),
        "request": pa.string(),
    }
)


def grade_columns(grade: Grade) -> Record:
    """A plugin's grade may hold NumPy's types."""
    flags = {name: bool(getattr(grade, name)) for name in ("correct", "format_ok", "timed_out")}
    return flags | {"reward": float(grade.reward)}


def measures(rows: Sequence[Record]) -> dict[str, float]:
    return {
        "accuracy": fmean(row["correct"] for row in rows),
        "response_length": fmean(row["response_length"] for row in rows),
        "format_rate": fmean(row["format_ok"] for row in rows),
        "truncated_rate": fmean(row["truncated"] for row in rows),
        "grader_timeouts": sum(row["timed_out"] for row in rows),
    }


def write_evaluation(store: Store, state: str, key: str, rows: list[Record], notes: Record) -> None:
    sink = pa.BufferOutputStream()
    schema = SCHEMA.append(pa.field("image", pa.string())) if any(row.get("image") for row in rows) else SCHEMA
    pq.write_table(pa.Table.from_pylist(rows, schema), sink, compression="zstd", write_page_checksum=True)
    write_bytes(store.evaluation_path(state, key, "parquet"), sink.getvalue().to_pybytes())
    levels = defaultdict(list)
    for row in rows:
        levels[row["difficulty"]].append(row)
    summaries = [{"difficulty": level, **_summary(levels[level])} for level in sorted(levels)]
    write_json(store.evaluation_path(state, key), notes | {"time": time.time(), "levels": summaries})


def find_completions(store: Store, state: str, key: str) -> list[Record] | None:
    """Returns an evaluation's completions, or None if their file is missing or damaged."""
    try:
        content = read_bytes(store.evaluation_path(state, key, "parquet"))
    except ABSENT:
        return None
    try:
        table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        return table.to_pylist() if set(SCHEMA.names) - {"request"} <= set(table.column_names) else None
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


def _summary(rows: list[Record]) -> Record:
    problems = {row["index"] for row in rows}
    return {
        "n": len(problems),
        **measures(rows),
        "reward": fmean(row["reward"] for row in rows),
        "pass_at_k": len({row["index"] for row in rows if row["correct"]}) / len(problems),
    }
