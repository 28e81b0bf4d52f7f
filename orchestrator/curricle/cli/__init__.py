"""The command line. Results go to standard output, and progress and errors to standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from curricle.cli import clusters, folders, results, sweeps, tasks
from curricle.cli.app import app
from curricle.cluster.failures import is_disk_full
from curricle.cluster.tune_process import RayDied
from curricle.execution.signals import EXIT_STATUS
from curricle.terminal.messages import echo
from curricle.terminal.streams import shield_terminal
from curricle.tracking.process import TrackingError
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.sandbox import GraderError

__all__ = ["clusters", "folders", "guarded", "main", "results", "sweeps", "tasks"]


def main(arguments: list[str] | None = None) -> None:
    """Runs one command, and exits with its status."""
    shield_terminal()
    try:
        with guarded():
            app(arguments, prog_name="curricle")
    finally:
        _flush()


def _flush() -> None:
    """Drops what a closed pipe, as after `| head`, will not take. Python would complain of it as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def guarded() -> Iterator[None]:
    """Turns the errors that are not bugs into a message and an exit status."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        yield
    except (InputError, OSError, RayDied, TrackingError, GraderError) as error:
        if is_disk_full(error):
            echo("error: the disk is full. Make room, and run the command again.")
            sys.exit(EXIT_STATUS["disk_full"])
        echo(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
    except Exception as error:
        if not type(error).__module__.startswith("botocore"):  # which may not be installed
            raise
        echo(f"error: S3 failed: {error}")
        sys.exit(1)
