"""Grades completions, in a process that can be killed where the grader may hang."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Self

from curricle_datasets.core import plugins
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Grade

STARTUP_SECONDS = 300.0
"""The time that the child has to load plugins and prepare a grader."""
LOADING_TIMEOUTS = (12, 3)
"""How many timeouts a plugin's first answer in a process may take. Each that proves too short is used up."""


class GraderError(RuntimeError):
    """An isolated grader failed. The message holds its traceback."""


class _Lost(Exception):
    """The child died, or gave no reply in time."""


class _Child:
    """The process that runs isolated graders (sandbox_worker.py), and the pipe to it."""

    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), str(os.getpid())]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "curricle_datasets.graders.sandbox_worker", *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for results, whatever a grader prints.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # Ctrl-C is the parent's to handle.
            )
        self.prepared: set[str] = set()
        self.used: set[str] = set()
        """The graders that have been given an answer."""

    def ask(self, seconds: float, *request: object) -> Any:
        """Sends a request and returns the reply. Raises the child's error, or _Lost after `seconds` without one."""
        try:
            self._channel.send(request)
            if not self._channel.poll(seconds):
                raise _Lost
            reply = self._channel.recv()
        except (EOFError, OSError):
            raise _Lost from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        if self.alive():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class _Loading:
    """The time that a plugin's reward gets for its first answer in a process, in which it may load a model."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._slowest = timeout, 0.0
        self._allowances = [count * timeout for count in LOADING_TIMEOUTS]

    @property
    def seconds(self) -> float:
        """The time for the next first answer. A reward that has loaded once always gets the time to do so again."""
        return max([self._timeout + 1.5 * self._slowest, *self._allowances])

    def took(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)

    def failed(self) -> None:
        del self._allowances[:1]


class GraderSandbox:
    """Grades completions, running isolated graders in a child process that is killed if one hangs.

    An isolated grader has `timeout` seconds for each answer. A plugin's has longer for its first, and again after a
    hang has cost it its process. Create the sandbox after loading plugins.
    """

    def __init__(self, timeout: float = 10.0) -> None:
        self._timeout = timeout
        self._plugins = list(plugins.loaded)
        # Linux ends the child with the thread that started it, so that is this one and never the caller's.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="grader")
        self._lock = threading.Lock()
        self._child: _Child | None = None
        self._closed = False
        self._loading: dict[str, _Loading] = {}

    def submit(self, grader: str, completion: str, answer: str, truncated: bool) -> Future[Grade]:
        """Returns a future of the grade. An answer that times out or crashes the child earns the lowest reward."""
        if GRADERS[grader].isolated:
            return self._thread.submit(self._grade_in_child, grader, completion, answer, truncated)
        future: Future[Grade] = Future()
        try:
            future.set_result(GRADERS[grader].grade(completion, answer, truncated))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Ends the child at once, and cancels the answers that it has not graded."""
        with self._lock:
            self._closed = True
            if self._child:
                self._child.kill()
        self._thread.shutdown(cancel_futures=True)
        self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """Finishes the answers in hand, unless an exception is on its way out."""
        try:
            self._thread.shutdown(wait=error_type is None)
        finally:
            self.close()

    def _grade_in_child(self, grader: str, completion: str, answer: str, truncated: bool) -> Grade:
        child = self._running_child()
        try:
            if grader not in child.prepared:
                child.ask(STARTUP_SECONDS, "prepare", self._plugins, grader)
                child.prepared.add(grader)
            return self._ask(child, grader, completion, answer, truncated)
        except _Lost:
            with self._lock:
                child.kill()
            if self._closed:
                raise CancelledError from None
            if grader not in child.prepared:
                raise GraderError(f"the process for the grader {grader} did not start; see the log") from None
            return Grade(False, False, GRADERS[grader].reward_range[0], timed_out=True)

    def _ask(self, child: _Child, grader: str, *arguments: object) -> Grade:
        from_plugin = isinstance(GRADERS.versions[grader], str)
        if grader in child.used or not from_plugin:
            return child.ask(self._timeout, "grade", grader, *arguments)
        child.used.add(grader)
        loading, began = self._loading.setdefault(grader, _Loading(self._timeout)), time.monotonic()
        try:
            grade = child.ask(loading.seconds, "grade", grader, *arguments)
        except _Lost:
            loading.failed()
            raise
        loading.took(time.monotonic() - began)
        return grade

    def _running_child(self) -> _Child:
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._child is None or not self._child.alive():
                self._child = _Child()
            return self._child
