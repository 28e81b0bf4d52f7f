"""Plans a sweep for a folder that may already hold work, and reads its files from the folder's copies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from curricle.folder.inputs import keep_all, matches_copy
from curricle.planning.planner import Sweep, make_sweep
from curricle.planning.trial import Trial
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError
from curricle_datasets.files.shards import pinned


@dataclass(frozen=True)
class Replanner:
    """Plans sweeps so that they go on from what a folder has."""

    root: Path
    extensions: tuple[dict[str, Any], ...]
    """What `curricle extend` has added in the folder. A sweep file with none of its own gets these."""
    begun: dict[str, Trial]
    """The folder's begun trials, by id. Each goes on sharing its states, or not, as before."""
    pins: dict[str, Path]
    """The pin of each hub id that the folder has read. Later runs keep to its commit."""

    def plan(self, sweep_file: SweepFile, share: bool) -> Sweep:
        """Returns the plan of a sweep. A damaged copy of one of its files is made again from the original."""
        document = repr(sweep_file.document)
        copies = sweep_file.copies | {written: pin for written, pin in self.pins.items() if repr(written) in document}
        whole = {written: copy for written, copy in copies.items() if matches_copy(self.root, copy, copy)}
        damaged = [written for written in copies if written not in whole]
        for written in damaged:
            original = pinned(written, sweep_file.directory / Path(written).expanduser())
            if not matches_copy(self.root, copies[written], original):
                raise InputError(
                    f"{copies[written]} is missing or damaged, and {written} no longer has its content. "
                    "Restore either one"
                )
        sweep = self._make(replace(sweep_file, copies=whole), share)
        return self.from_copies(sweep, share) if damaged else sweep

    def from_copies(self, sweep: Sweep, share: bool) -> Sweep:
        """Returns a sweep planned again from copies of its files, so that editing the originals cannot reach a run."""
        copies = {written: self.root / path for written, path in keep_all(self.root, sweep).items()}
        return self._make(replace(sweep.source, copies=copies), share)

    def _make(self, sweep_file: SweepFile, share: bool) -> Sweep:
        extended = replace(sweep_file, extensions=sweep_file.extensions or self.extensions)
        return make_sweep(extended, share, self.begun)
