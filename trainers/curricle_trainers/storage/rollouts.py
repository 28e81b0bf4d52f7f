"""The sample of a training step's rollouts that the folder keeps: one small file of gzipped JSON a step."""

import gzip
import json
import zlib

from curricle_trainers.storage import layout
from curricle_trainers.storage.files import ABSENT, Record, names_like, read_bytes, write_bytes
from curricle_trainers.storage.schemas import RolloutsSchema
from curricle_trainers.storage.store import Store, by_segment


def write_rollouts(store: Store, state: str, groups: list[Record]) -> None:
    """Writes the sampled groups of the step that led to `state`. Each is as `GroupSchema` describes it."""
    content = json.dumps({"groups": groups}, ensure_ascii=False).encode(errors="replace")
    write_bytes(layout.rollouts_path(store.root, state), gzip.compress(content, mtime=0))


def read_groups(store: Store, state: str) -> list[Record]:
    """Returns the sampled groups of the step that led to `state`. A missing or damaged file has none."""
    try:
        content = gzip.decompress(read_bytes(layout.rollouts_path(store.root, state)))
        groups: list[Record] = RolloutsSchema.model_validate_json(content).model_dump()["groups"]
    except (*ABSENT, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        return []
    return groups


def read_rollouts(store: Store, state: str) -> list[Record]:
    """Returns a row for each response in `read_groups`, with its group's fields and its number as `sample`."""
    rows = []
    for group in read_groups(store, state):
        responses = group.pop("responses")
        rows += [group | {"sample": sample} | response for sample, response in enumerate(responses)]
    return rows


def steps_with_rollouts(store: Store) -> dict[str, list[int]]:
    """Returns the steps that have a file of rollouts, whole or not, by segment."""
    names = names_like(store.root / layout.ROLLOUTS, rf"{layout.STATE_PATTERN}\.json\.gz")
    return by_segment(name.removesuffix(".json.gz") for name in names)
