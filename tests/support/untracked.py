"""The command line without MLflow's publisher, which takes a quarter of a tiny run's time: untracked.py ARGUMENTS."""

from contextlib import contextmanager
from unittest.mock import patch

from curricle.cli import main
from curricle.tracking.process import Tracking


def _start_off(tracking, *_):
    tracking._off = True


@contextmanager
def untracked():
    """Within it, nothing is published to MLflow."""
    with patch.object(Tracking, "__init__", _start_off):
        yield


if __name__ == "__main__":
    with untracked():
        main()
