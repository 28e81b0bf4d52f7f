"""Tells apart the failures that another try can cure, and how."""

import errno
import re
from pathlib import Path

from curricle.redaction import redact
from curricle.scheduling.resources import JobResult
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.retries import is_passing
from curricle_trainers.runtime import Interrupted, SleepError, TrainingError
from curricle_trainers.storage.files import free_bytes

OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|MemoryError|can't allocate memory|out of memory|bad_alloc"
    r"|ALLOC_FAILED|Free memory on device"
)
TRANSIENT = re.compile(
    r"RayActorError|WorkerCrashedError|ObjectLostError|DistError|AcceleratorError|ConnectionError|TimeoutError"
    r"|TransportError|\bgloo\b|\bNCCL\b|Connection (closed|reset)"
)
"""Errors that another try may cure, by name: the classes are other libraries', and gloo's are plain RuntimeErrors."""


def is_disk_full(error: BaseException) -> bool:
    """Returns whether an error says that a disk or a quota is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def classify(error: BaseException, folder: Path, process: str, evaluation: str | None = None) -> JobResult:
    """Returns the result of a job that raised `error` in `process`, perhaps during an evaluation."""
    error = getattr(error, "cause", None) or error  # Ray wraps what an engine raises
    lines = str(error).strip().splitlines() or [""]
    ours = isinstance(error, InputError | TrainingError)
    message = redact(" ".join(lines) if ours else f"{type(error).__name__}: {lines[0]}")[:1000]
    signature = " ".join(kind.__name__ for kind in type(error).__mro__) + " " + lines[0]
    if isinstance(error, Interrupted):
        return JobResult("stopped")
    if isinstance(error, SleepError):
        return JobResult("cannot_sleep", f"sleep failed its check ({message})", process)
    # torch reports a failed write as a RuntimeError that does not say why.
    if is_disk_full(error) or (not ours and (free := free_bytes(folder)) is not None and free < 2**16):
        return JobResult("disk_full", message, process)
    if not ours and OUT_OF_MEMORY.search(signature):
        return JobResult("out_of_memory", message, process, evaluation)
    transient = is_passing(error) or (not ours and TRANSIENT.search(signature))
    return JobResult("crash" if transient else "error", message, process, evaluation)
