"""The process that runs isolated graders. Arguments: the descriptor of the channel, the id of the parent."""

import ctypes
import io
import os
import re
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from curricle_datasets.core import plugins
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.sandbox import GraderError
from curricle_datasets.problem import Grade

PR_SET_PDEATHSIG = 1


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


def prepare(paths: list[str], grader: str) -> bool:
    """Loads the plugins at `paths`, and does a grader's slow imports."""
    if paths != plugins.loaded:
        plugins.load_plugins(paths)
    if warm_up := GRADERS[grader].prepare:
        warm_up()
    return True


def grade(grader: str, completion: str, answer: str, truncated: bool) -> Grade:
    return GRADERS[grader].grade(completion, answer, truncated)


def serve(channel: Connection) -> None:
    """Answers the parent's requests, each with a result or an error, until the channel closes."""
    while True:
        try:
            verb, *arguments = channel.recv()
        except (EOFError, OSError):
            return
        try:
            channel.send(grade(*arguments) if verb == "grade" else prepare(*arguments))
        except InputError as error:
            channel.send(InputError(str(error)))
        except (Exception, SystemExit) as error:
            # As text, since the parent may be unable to unpickle a plugin's exception.
            channel.send(GraderError(f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"))


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    if sys.stderr.isatty():
        sys.stdout = sys.stderr = _Inert(sys.stderr.buffer, errors="backslashreplace", write_through=True)
    serve(Connection(int(sys.argv[1])))
