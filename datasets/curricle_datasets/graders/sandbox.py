"""Grades completions, in a process that can be killed where the grader may hang."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from typing import Any, Self

from curricle_datasets.core import plugins
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.reward import Reward
from curricle_datasets.problem import Grade

TIMEOUT_SECONDS = 10.0
"""The time for each answer, unless the settings name another."""
STARTUP_SECONDS = 1500.0
"""The time that the child has to load plugins and prepare a grader, which may download a model."""
GRACE_SECONDS = 2.0
"""How late the child may be in reporting that one of several calls in flight has timed out."""
POLL_SECONDS = 0.01
LOADING_TIMEOUTS = (12, 3)
"""How many timeouts a plugin's first answer in a process may take. Each that proves too short is used up."""
MAX_PROCESSES = 8
BACKLOG = 64
"""How many answers wait for each process before another is started, which takes a second or two."""


class GraderError(RuntimeError):
    """An isolated grader failed. The message holds its traceback."""


class _Lost(Exception):
    """The child died, or gave no reply in time."""


@dataclass
class _Call:
    """One answer for a grader that takes several at once."""

    arguments: tuple[Any, ...]
    timeout: float
    future: Future[Grade] = field(default_factory=Future)
    deadline: float = 0.0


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

    def send(self, seconds: float, *request: object) -> None:
        """Sends a request whose reply comes later. Raises _Lost if the child has not read it after `seconds`."""
        watchdog = threading.Timer(seconds, self.kill)
        watchdog.start()
        try:
            self._channel.send(request)
        except OSError:
            raise _Lost from None
        finally:
            watchdog.cancel()

    def receive(self) -> Any:
        """Returns the next reply, or None if there is none just now. Raises _Lost if the child has died."""
        try:
            return self._channel.recv() if self._channel.poll(POLL_SECONDS) else None
        except (EOFError, OSError):
            raise _Lost from None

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

    A built-in grader gets up to `processes` children when answers queue. A plugin's, which may hold a model, has one.
    """

    def __init__(self, timeout: float = TIMEOUT_SECONDS, processes: int = 1) -> None:
        self.timeout = timeout
        """The seconds for each answer that is submitted from now on."""
        self._waiting: dict[str, deque[_Call]] = defaultdict(deque)
        self._plugins = list(plugins.loaded)
        # Linux ends the child with the thread that started it, so that is this one and never the caller's.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="grader")
        self._lock = threading.Lock()
        self._child: _Child | None = None
        self._closed = False
        self._loading: dict[str, _Loading] = {}
        self._helpers = [GraderSandbox() for _ in range(min(processes, MAX_PROCESSES) - 1)]
        self._queued: deque[Future[Grade]] = deque()

    def submit(self, grader: str, *arguments: Any) -> Future[Grade]:
        """Returns a future of the grade, given the arguments of the grader's `grade`.

        An answer that times out or crashes the child earns the lowest reward.
        """
        if GRADERS[grader].isolated and GRADERS[grader].concurrency > 1:
            call = _Call(arguments, self.timeout)
            waiting = self._waiting[_loading_key(grader, arguments)]
            waiting.append(call)
            self._thread.submit(self._grade_together, grader, waiting)
            return call.future
        if GRADERS[grader].isolated:
            lanes = [self] if _is_plugins(grader) else [self, *self._helpers]
            lane = min(lanes, key=lambda lane: lane._backlog() // BACKLOG)
            lane._queued.append(lane._thread.submit(lane._grade_alone, grader, arguments, self.timeout))
            return lane._queued[-1]
        future: Future[Grade] = Future()
        try:
            future.set_result(GRADERS[grader].grade(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Ends the child at once, and cancels the answers that it has not graded."""
        for helper in self._helpers:
            helper.close()
        with self._lock:
            self._closed = True
            if self._child:
                self._child.kill()
        self._thread.shutdown(cancel_futures=True)
        for waiting in self._waiting.values():
            while waiting:
                waiting.pop().future.cancel()
        self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """Finishes the answers in hand, unless an exception is on its way out."""
        try:
            for lane in (self, *self._helpers):
                lane._thread.shutdown(wait=error_type is None)
        finally:
            self.close()

    def _backlog(self) -> int:
        while self._queued and self._queued[0].done():
            self._queued.popleft()
        return len(self._queued)

    def _grade_alone(self, grader: str, arguments: tuple[Any, ...], timeout: float) -> Grade:
        child = self._prepared_child(grader, arguments)
        try:
            return self._ask(child, grader, arguments, timeout)
        except _Lost:
            self._give_up(child)
            return _timed_out(grader)

    def _grade_together(self, grader: str, waiting: deque[_Call]) -> None:
        """Grades the waiting calls, several at a time, until there are none."""
        flying: dict[int, _Call] = {}
        try:
            while waiting:
                child = self._prepared_child(grader, waiting[0].arguments)
                try:
                    _keep_in_flight(child, grader, waiting, flying)
                except _Lost:
                    self._give_up(child)
                # Any of those in flight may have crashed or frozen the child, and the others must not pay for it.
                for number, call in list(flying.items()):
                    call.future.set_result(self._grade_alone(grader, call.arguments, call.timeout))
                    del flying[number]
        except Exception as error:
            for call in flying.values():
                call.future.set_exception(error)
            while waiting:
                waiting.popleft().future.set_exception(error)

    def _give_up(self, child: _Child) -> None:
        with self._lock:
            child.kill()
        if self._closed:
            raise CancelledError from None

    def _prepared_child(self, grader: str, arguments: tuple[Any, ...]) -> _Child:
        child, key = self._running_child(), _loading_key(grader, arguments)
        if key not in child.prepared:
            try:
                child.ask(STARTUP_SECONDS, "prepare", self._plugins, grader, *arguments[3:])
            except _Lost:
                self._give_up(child)
                raise GraderError(f"the process for the grader {grader} did not start; see the log") from None
            child.prepared.add(key)
        return child

    def _ask(self, child: _Child, grader: str, arguments: tuple[Any, ...], timeout: float) -> Grade:
        may_load = _is_plugins(grader) and GRADERS[grader].concurrency == 1
        if grader in child.used or not may_load:
            return child.ask(timeout, "grade", grader, *arguments)
        child.used.add(grader)
        loading, began = self._loading.setdefault(grader, _Loading(timeout)), time.monotonic()
        try:
            grade = child.ask(max(timeout, loading.seconds), "grade", grader, *arguments)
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


def _is_plugins(grader: str) -> bool:
    """Returns whether a grader is a plugin's, whose version is a hash of its code."""
    return isinstance(GRADERS.version(grader), str)


def _loading_key(grader: str, arguments: tuple[Any, ...]) -> str:
    """Returns a name for what must be loaded before a call: the grader, with any options of its `setup`."""
    reward = GRADERS[grader].grade
    options = reward.setup_options(arguments[3]) if isinstance(reward, Reward) and arguments[3:] else None
    return f"{grader} {options}" if options else grader


def _timed_out(grader: str) -> Grade:
    return Grade(False, False, GRADERS[grader].reward_range[0], timed_out=True)


def _keep_in_flight(child: _Child, grader: str, waiting: deque[_Call], flying: dict[int, _Call]) -> None:
    """Moves calls from `waiting` through `flying` to their results. Raises _Lost if the child dies or freezes."""
    while waiting or flying:
        while waiting and len(flying) < GRADERS[grader].concurrency:
            call = waiting.popleft()
            call.deadline = time.monotonic() + call.timeout + GRACE_SECONDS
            flying[id(call)] = call
            child.send(call.timeout + GRACE_SECONDS, "start", id(call), call.timeout, grader, *call.arguments)
        if reply := child.receive():
            number, result = reply
            future = flying.pop(number).future
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result or _timed_out(grader))
        elif time.monotonic() > min(call.deadline for call in flying.values()):
            raise _Lost
