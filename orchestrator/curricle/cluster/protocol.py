"""What passes between the planner and Ray. Importing this loads no Ray."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from curricle.scheduling.resources import JobResources
from curricle_trainers.trial.job import Job


@dataclass(frozen=True)
class NodeRequirements:
    """What is checked on every node."""

    build: str
    witness: str | None = None
    models: tuple[tuple[str, str | None], ...] = ()
    """Each a folder or hub id, and its revision."""
    tracking_uri: str | None = field(default=None, repr=False)
    thorough: bool = False
    data: tuple[dict[str, Any], ...] = ()
    """The fields of each split or file of the hub's data sets."""


@dataclass(frozen=True)
class ClusterSetup:
    """The first message to Ray's process."""

    needs: NodeRequirements
    address: str | None = None
    """None starts a private Ray, with these limits."""
    cpus: int | None = None
    gpus: int | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables for the workers. They travel as an argument, since Ray shows and logs a runtime environment."""


@dataclass(frozen=True, repr=False)
class JobRequest:
    number: int
    job: Job
    size: JobResources
    log: Path
    """A folder, for a file from each process."""
    stall_seconds: float
    engine_share: float

    def __repr__(self) -> str:
        return str(self.number)  # Tune puts it in a folder's name
