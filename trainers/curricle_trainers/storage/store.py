"""The part of a sweep folder that trainers write: step metrics, evaluations and checkpoints.

Every object is written once, and nothing is renamed or appended to. A JSON file that does not parse, or lacks a field,
counts as absent. Only files that have the names of ours are ever deleted. docs/folder.md has the format.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from curricle_trainers.storage import layout
from curricle_trainers.storage.files import (
    ABSENT,
    CHECKSUM_BLOCK,
    Record,
    is_link,
    names_in,
    names_like,
    read_end,
    read_json,
    remove_file,
    remove_files,
    remove_if_empty,
    write_bytes,
    write_json,
)
from curricle_trainers.storage.layout import FINAL, MARKER, STATE_PATTERN, TRAINING, WEIGHTS
from curricle_trainers.storage.schemas import MarkerSchema, StepSchema, SummarySchema


def checksum(path: Path) -> int:
    """Returns the CRC-32 of a file."""
    total = 0
    with path.open("rb") as file:
        while block := file.read(CHECKSUM_BLOCK):
            total = zlib.crc32(block, total)
    return total


def files_of(marker: Record, part: str) -> list[str]:
    """Returns the files of a checkpoint's part, as paths within the attempt's folder."""
    return [name for name in marker["files"] if re.fullmatch(f"{part}/({layout.PART_FILE_PATTERN})", name)]


def by_segment(states: Iterable[str]) -> dict[str, list[int]]:
    """Returns the sorted steps of some states, by segment."""
    found = defaultdict(list)
    for state in states:
        segment, _, step = state.partition("-")
        found[segment].append(int(step))
    return {segment: sorted(steps) for segment, steps in found.items()}


class Store:
    """The results in a sweep folder, found by state.

    A state, `<segment>-<step>`, names a model's weights by the history that made them. Trials with a common history
    therefore find the same results.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def step_path(self, state: str) -> Path:
        """Returns the file of the metrics of the step that led to `state`."""
        return layout.step_path(self.root, state)

    def evaluation_path(self, state: str, key: str, suffix: str = "json") -> Path:
        """Returns the file of an evaluation's summary, or with the suffix `parquet` that of its completions.

        The summary is written second, so it marks both as whole.
        """
        return layout.evaluation_path(self.root, state, key, suffix)

    def checkpoint_path(self, state: str) -> Path:
        """Returns the directory of a state's checkpoint."""
        return layout.checkpoint_path(self.root, state)

    def step(self, state: str) -> Record | None:
        """Returns the metrics of the step that led to `state`, or None if it has none."""
        return read_json(self.step_path(state), StepSchema)

    def evaluation(self, state: str, key: str) -> Record | None:
        """Returns the summary of a finished evaluation."""
        return read_json(self.evaluation_path(state, key), SummarySchema)

    def is_evaluated(self, state: str, key: str) -> bool:
        """Returns whether an evaluation needs no more work.

        One whose completions are missing or cut short is made again, unless that would take training.
        """
        if self.evaluation(state, key) is None:
            return False
        try:
            whole = read_end(self.evaluation_path(state, key, "parquet"), 5)[1:] == b"PAR1"
        except ABSENT:
            whole = False
        return whole or not (state.endswith("-0") or self.part_path(state, WEIGHTS))

    def checkpoint(self, state: str) -> Record | None:
        """Returns the marker of a finished checkpoint. If that is lost, the copy in an attempt's folder stands in."""
        path = self.checkpoint_path(state)
        if marker := read_json(path / MARKER, MarkerSchema):
            return marker
        for attempt in self.attempts(state):
            if (copy := read_json(path / attempt / MARKER, MarkerSchema)) and copy["attempt"] == attempt:
                return copy
        return None

    def finish_checkpoint(self, state: str, marker: Record) -> None:
        """Writes the marker of an attempt whose files are all there, and the marker's copy."""
        write_json(self.checkpoint_path(state) / marker["attempt"] / MARKER, marker)
        write_json(self.checkpoint_path(state) / MARKER, marker)

    def evaluated(self, state: str) -> list[str]:
        """Returns the keys of a state's finished evaluations."""
        names = names_in(self.root / layout.EVALS, f"{state}.")
        matches = (re.fullmatch(r"[^.]+\.(\w+)\.json", name) for name in names)
        return [match[1] for match in matches if match and self.evaluation(state, match[1])]

    def evaluation_keys(self) -> dict[str, list[str]]:
        """Returns the keys of the evaluations that have a summary, whole or not, by state."""
        found = defaultdict(list)
        for name in names_like(self.root / layout.EVALS, rf"{STATE_PATTERN}\.\w+\.json"):
            state, key, _ = name.split(".")
            found[state].append(key)
        return dict(found)

    def steps_with_metrics(self) -> dict[str, list[int]]:
        """Returns the steps that have metrics, by segment."""
        names = names_like(self.root / layout.STEPS, rf"{STATE_PATTERN}\.json")
        return by_segment(name.removesuffix(".json") for name in names)

    def checkpoint_states(self) -> list[str]:
        """Returns the states that have a checkpoint's folder, finished or not."""
        return names_like(self.root / layout.CHECKPOINTS, STATE_PATTERN)

    def checkpointed(self, segments: Container[str] | None = None) -> dict[str, list[int]]:
        """Returns the steps that have a finished checkpoint, by segment. Naming `segments` saves reading the others."""
        states = (s for s in self.checkpoint_states() if segments is None or s.partition("-")[0] in segments)
        return by_segment(filter(self.checkpoint, states))

    def attempts(self, state: str) -> list[str]:
        """Returns the names of the attempts to write a state's checkpoint, finished or not."""
        return names_like(self.checkpoint_path(state), layout.ATTEMPT_PATTERN)

    def has_part(self, state: str, attempt: str, part: str) -> bool:
        """Returns whether an attempt wrote a part to its end, and still has it."""
        # Not `is_file`, which on S3 takes any error for a no.
        return layout.PART_INDEX in names_in(self.checkpoint_path(state) / attempt / part)

    def part_path(self, state: str, part: str) -> Path | None:
        """Returns the directory of a part of a finished checkpoint, or None if it is not kept."""
        marker = self.checkpoint(state)
        if marker and self.has_part(state, marker["attempt"], part):
            return self.checkpoint_path(state) / marker["attempt"] / part
        return None

    def verify(self, state: str, part: str, share: slice = slice(None)) -> bool:
        """Returns whether the files of a checkpoint's part, or a `share` of them, are all there and unchanged."""
        marker = self.checkpoint(state)
        if marker is None or not self.has_part(state, marker["attempt"], part):
            return False
        folder = self.checkpoint_path(state) / marker["attempt"]
        names = sorted(files_of(marker, part), reverse=True)[share]
        try:
            return all(checksum(folder / name) == marker["files"][name] for name in names)
        except ABSENT:
            return False

    def is_final(self, state: str) -> bool:
        """Returns whether a checkpoint has been flagged as the last of some trial."""
        return FINAL in names_in(self.checkpoint_path(state))

    def flag_final(self, state: str) -> None:
        """Flags a checkpoint as the last of some trial."""
        if not self.is_final(state):
            write_bytes(self.checkpoint_path(state) / FINAL, b"")

    def delete_part(self, state: str, attempt: str, part: str) -> None:
        """Deletes torch's files of one part of an attempt."""
        if not self._is_linked(state, attempt, part):
            remove_files(self.checkpoint_path(state) / attempt / part, layout.PART_FILE_PATTERN)

    def delete_attempt(self, state: str, attempt: str) -> None:
        """Deletes one attempt's files. A marker that names it goes first, so none vouches for half a checkpoint."""
        path = self.checkpoint_path(state)
        if self._is_linked(state, attempt):
            return
        remove_file(path / attempt / MARKER)
        if (marker := read_json(path / MARKER, MarkerSchema)) and marker["attempt"] == attempt:
            remove_file(path / MARKER)
        for part in (WEIGHTS, TRAINING):
            self.delete_part(state, attempt, part)
        remove_if_empty(path / attempt)
        remove_if_empty(path)

    def delete_checkpoint(self, state: str) -> None:
        """Deletes every attempt at a state. What a user has put in its folder stays."""
        if not self._is_linked(state):
            for attempt in self.attempts(state):
                self.delete_attempt(state, attempt)
            remove_files(self.checkpoint_path(state), re.escape(MARKER))

    def _is_linked(self, *names: str) -> bool:
        """Returns whether a path in checkpoints/ passes a symbolic link. We make none, so its target is a user's."""
        path = self.root / layout.CHECKPOINTS
        for name in names:
            path /= name
            if is_link(path):
                return True
        return False
