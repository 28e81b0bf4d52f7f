"""The messages between the runner and the Tune process. Importing this loads no Ray."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from curricle.scheduling.resources import JobResources
from curricle_trainers.trial.job import Job


@dataclass(frozen=True)
class NodeRequirements:
    """What is checked on every node."""

    build: str
    """The `version_string` that a node must have."""
    witness: str | None = None
    """The `storage_probe` that a node must see."""
    models: tuple[tuple[str, str | None], ...] = ()
    """Each model's folder or hub id, and its revision."""
    tracking_uri: str | None = field(default=None, repr=False)
    thorough: bool = False
    """Whether to list the GPUs and build the models too, which takes seconds."""
    data: tuple[dict[str, Any], ...] = ()
    """The fields of each split or file of the hub's data sets."""


@dataclass(frozen=True)
class ClusterSetup:
    """The first message to Ray's process."""

    requirements: NodeRequirements
    address: str | None = None
    """The head to attach to. None starts a private Ray, limited to `cpus` and `gpus`."""
    cpus: int | None = None
    gpus: int | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables for the workers. They travel as an argument, since Ray shows and logs a runtime environment."""


@dataclass(frozen=True, repr=False)
class JobRequest:
    """A job for Tune to run. Its heartbeats and its result come back under its `number`."""

    number: int
    job: Job
    size: JobResources
    log: Path
    """A folder, for a file from each process."""
    stall_seconds: float
    engine_fraction: float

    def __repr__(self) -> str:
        return str(self.number)  # Tune puts it in a folder's name
