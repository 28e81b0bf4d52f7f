"""Why a run should end early: a signal, `curricle stop`, its time limit or a fault of the machines."""

import signal
import threading
import time
from typing import Any, Self

EXIT_STATUS = {
    "SIGINT": 130,
    "SIGTERM": 143,
    "SIGHUP": 129,
    "time_limit": 75,
    "disk_full": 74,
    "lease_lost": 1,
    "stop": 143,
    "unfit_node": 2,
}
"""The command's exit status for each reason to stop."""
MAX_DRAIN_SECONDS = 300.0
"""How long before its time limit a run begins to stop, at most."""


class Stop:
    """The first reason that a run has to stop. It catches signals while it is open; a second Ctrl-C does not wait."""

    def __init__(self, time_limit: float | None) -> None:
        self._deadline = time_limit and time.monotonic() + time_limit - min(time_limit / 4, MAX_DRAIN_SECONDS)
        self._reason: str | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
                numbers.append(signal.SIGHUP)
            self._handlers = {number: signal.signal(number, self._catch) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def reason(self) -> str | None:
        """A key of `EXIT_STATUS`, or None while the run should go on."""
        if self._deadline and time.monotonic() > self._deadline:
            self.request("time_limit")
        return self._reason

    def request(self, reason: str) -> None:
        """Asks for a stop, unless there is already a reason for one."""
        self._reason = self._reason or reason

    def _catch(self, number: int, _: object) -> None:
        if number == signal.SIGINT and self._reason == "SIGINT":
            raise KeyboardInterrupt
        self.request(signal.Signals(number).name)
