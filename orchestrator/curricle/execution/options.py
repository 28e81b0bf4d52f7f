"""The options of one run, which `run`, `resume`, `extend`, `submit` and `resubmit` have in common."""

from dataclasses import dataclass

from curricle.scheduling.gpus import Gpus, parse_gpus
from curricle_datasets.core.errors import InputError
from curricle_trainers.settings import seconds


@dataclass(frozen=True)
class RunOptions:
    """How and where to run, as the user wrote it; `curricle.run` describes each. A bad value raises InputError."""

    time_limit: str | None = None
    cpus: int | None = None
    gpus: str | None = None
    address: str | None = None
    halving: bool = True

    def __post_init__(self) -> None:
        if self.cpus is not None and self.cpus < 1:
            raise InputError("--cpus: expected 1 or more")
        self.limit_seconds()
        self.gpu_limits()

    def limit_seconds(self) -> float | None:
        """Returns the time limit in seconds, if there is one."""
        try:
            return seconds(self.time_limit) if self.time_limit else None
        except ValueError as error:
            raise InputError(f"--time-limit {self.time_limit}: {error}") from None

    def gpu_limits(self) -> Gpus | None:
        """Returns the GPUs that the run may use, or None for all."""
        return parse_gpus(self.gpus) if self.gpus else None
