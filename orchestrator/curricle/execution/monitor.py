"""What a run looks after beside its jobs: MLflow, its lease, and `curricle stop`."""

import time
from dataclasses import dataclass

from curricle.execution.signals import Stop
from curricle.folder.lease import Lease
from curricle.folder.records import Run
from curricle.tracking.process import Tracking

POLL_SECONDS = 1.0


@dataclass
class Monitor:
    """Keeps MLflow's publisher going, and asks for a stop when the lease is lost or the user wants one."""

    lease: Lease
    run: Run
    tracking: Tracking
    stop: Stop
    last_poll: float = 0.0

    def poll(self) -> None:
        """Looks at each, unless it did so within `POLL_SECONDS`."""
        if time.monotonic() - self.last_poll <= POLL_SECONDS:
            return
        self.last_poll = time.monotonic()
        self.tracking.poll()
        if self.lease.lost:
            self.stop.request("lease_lost")
        if self.run.asked_to_stop:
            self.stop.request("stop")
