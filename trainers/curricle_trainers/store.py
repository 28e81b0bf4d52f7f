"""The part of a sweep folder that trainers write: step metrics, evaluations and checkpoints.

Every object is written once, and nothing is renamed or appended to. A JSON file that does not parse was
cut short, and counts as absent. docs/folder.md has the format.
"""

import zlib
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from curricle_trainers.files import Record, names_in, read_json, remove_tree

MARKER = "checkpoint.json"
WEIGHTS = "weights"
"""The part of a checkpoint with the policy's trained weights."""
TRAINING = "training"
"""The part that only further training needs: optimisers and the critic."""


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            total = zlib.crc32(block, total)
    return total


def _by_segment(states: Iterable[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for state in states:
        segment, _, step = state.partition("-")
        if step.isdigit():
            found[segment].append(int(step))
    return {segment: sorted(steps) for segment, steps in found.items()}


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def step_path(self, state: str) -> Path:
        return self.root / "steps" / f"{state}.json"

    def evaluation_path(self, state: str, key: str, suffix: str = "json") -> Path:
        """The JSON summary is written after the Parquet of completions, so it marks both as whole."""
        return self.root / "evals" / f"{state}.{key}.{suffix}"

    def checkpoint_path(self, state: str) -> Path:
        return self.root / "checkpoints" / state

    def step(self, state: str) -> Record | None:
        """The metrics of the step that led to `state`."""
        return read_json(self.step_path(state))

    def evaluation(self, state: str, key: str) -> Record | None:
        return read_json(self.evaluation_path(state, key))

    def checkpoint(self, state: str) -> Record | None:
        return read_json(self.checkpoint_path(state) / MARKER)

    def evaluated(self, state: str) -> list[str]:
        """The keys of a state's finished evaluations."""
        keys = [name.split(".")[1] for name in names_in(self.root / "evals", f"{state}.") if name.endswith(".json")]
        return [key for key in keys if self.evaluation(state, key)]

    def stepped(self) -> dict[str, list[int]]:
        """The steps that have metrics, by segment."""
        return _by_segment(name.removesuffix(".json") for name in names_in(self.root / "steps"))

    def checkpointed(self, segments: Container[str] | None = None) -> dict[str, list[int]]:
        """The steps that have a finished checkpoint, by segment. Naming the segments saves reading the others."""
        states = (s for s in names_in(self.root / "checkpoints") if segments is None or s.partition("-")[0] in segments)
        return _by_segment(filter(self.checkpoint, states))

    def part_path(self, state: str, part: str) -> Path | None:
        """Where a part of a finished checkpoint is, if it is still kept."""
        marker = self.checkpoint(state)
        path = self.checkpoint_path(state) / marker["attempt"] / part if marker else None
        return path if path and path.is_dir() else None

    def is_sound(self, state: str, part: str) -> bool:
        """Whether the files of a checkpoint's part are all there and unchanged."""
        marker = self.checkpoint(state)
        if marker is None or not self.part_path(state, part):
            return False
        folder = self.checkpoint_path(state) / marker["attempt"]
        files = {folder / name: crc for name, crc in marker["files"].items() if name.startswith(part)}
        return all(path.is_file() and checksum(path) == crc for path, crc in files.items())

    def delete_checkpoint(self, state: str) -> None:
        (self.checkpoint_path(state) / MARKER).unlink(missing_ok=True)
        remove_tree(self.checkpoint_path(state))
