"""The process that runs isolated graders. Arguments: the descriptor of the channel, the id of the parent."""

import ctypes
import io
import os
import pickle
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from curricle_datasets.core import plugins
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.reward import Reward
from curricle_datasets.graders.sandbox import GraderError
from curricle_datasets.problem import Grade

PR_SET_PDEATHSIG = 1
MAX_ABANDONED = 64
"""Threads cannot be killed, so the process ends once this many calls run on past their time limit."""


class _Inert(io.TextIOWrapper):
    """Spells out control codes, since a reward may print a completion to the user's terminal."""

    def write(self, text: str) -> int:
        super().write(re.sub(r"[^\n\t -~]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text))
        return len(text)


def die_with(parent: int) -> None:
    """Makes this process end when the process with id `parent` does."""
    # A thread cannot run while arithmetic on a huge integer holds the GIL, so the kernel acts where it can.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def prepare(paths: list[str], grader: str, arguments: dict[str, Any] | None = None) -> bool:
    """Loads the plugins at `paths`, and does a grader's slow imports or a reward's `setup`."""
    if paths != plugins.loaded:
        plugins.load_plugins(paths)
    if warm_up := GRADERS[grader].prepare:
        warm_up()
    if isinstance(reward := GRADERS[grader].grade, Reward):
        reward.load(arguments or {})
    return True


def grade(grader: str, *arguments: object) -> Grade:
    return GRADERS[grader].grade(*arguments)


def _attempt(function: Callable[..., object], *arguments: object) -> object:
    """Returns a function's result, or its error in a form that the parent can raise."""
    try:
        result = function(*arguments)
        pickle.dumps(result)
        return result
    except InputError as error:
        return InputError(str(error))
    except (Exception, SystemExit) as error:
        # As text, since the parent may be unable to unpickle a plugin's exception.
        return GraderError(f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")


class _Flights:
    """Runs calls side by side, and replies to each with its number and its result, or None at its time limit."""

    def __init__(self, channel: Connection) -> None:
        self._channel, self._lock = channel, threading.Lock()
        self._abandoned: list[threading.Thread] = []

    def start(self, *request: Any) -> None:
        threading.Thread(target=self._watch, args=request, daemon=True).start()

    def _watch(self, number: int, timeout: float, *arguments: object) -> None:
        results: list[object] = []
        call = threading.Thread(target=lambda: results.append(_attempt(grade, *arguments)), daemon=True)
        call.start()
        call.join(timeout)
        with self._lock:
            self._channel.send((number, results[0] if results else None))
            self._abandoned = [thread for thread in (*self._abandoned, call) if thread.is_alive()]
            if len(self._abandoned) >= MAX_ABANDONED:
                os._exit(1)


def serve(channel: Connection) -> None:
    """Answers the parent's requests, each with a result or an error, until the channel closes."""
    flights = _Flights(channel)
    while True:
        try:
            verb, *arguments = channel.recv()
        except (EOFError, OSError):
            return
        if verb == "start":
            flights.start(*arguments)
        else:
            channel.send(_attempt(grade if verb == "grade" else prepare, *arguments))


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    if sys.stderr.isatty():
        sys.stdout = sys.stderr = _Inert(sys.stderr.buffer, errors="backslashreplace", write_through=True)
    serve(Connection(int(sys.argv[1])))
