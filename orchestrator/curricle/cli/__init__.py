"""The command line. Results go to standard output, and progress and errors to standard error."""

import os
import sys

from curricle.cli import authoring, clusters, folders, results, status, sweeps, tasks
from curricle.cli.app import app
from curricle.cli.errors import explain
from curricle.terminal.messages import echo
from curricle.terminal.streams import shield_terminal

__all__ = ["authoring", "clusters", "folders", "main", "results", "status", "sweeps", "tasks"]


def main(arguments: list[str] | None = None) -> None:
    """Runs one command, and exits with its status."""
    shield_terminal()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app(arguments, prog_name="curricle")
    except Exception as error:
        exit_status, message = explain(error)
        echo(f"error: {message}")
        sys.exit(exit_status)
    finally:
        _flush()


def _flush() -> None:
    """Drops what a closed pipe, as after `| head`, will not take. Python would complain of it as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
