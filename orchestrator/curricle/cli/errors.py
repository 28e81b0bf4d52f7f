"""Which errors are a message for the user, and which are bugs that keep their traceback."""

from curricle.cluster.failures import is_disk_full
from curricle.cluster.tune_process import RayDied
from curricle.execution.signals import EXIT_STATUS
from curricle.tracking.process import TrackingError
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.sandbox import GraderError


def explain(error: Exception) -> tuple[int, str]:
    """Returns the exit status and the message for an error. A bug is raised again."""
    if is_disk_full(error):
        return EXIT_STATUS["disk_full"], "the disk is full. Make room, and run the command again."
    if isinstance(error, InputError | OSError):
        return getattr(error, "exit_status", 2), str(error)  # an error from a cluster's head brings its own
    if isinstance(error, RayDied | TrackingError | GraderError):
        return 1, str(error)
    if type(error).__module__.startswith("botocore"):  # which may not be installed
        return 1, f"S3 failed: {error}"
    raise error
