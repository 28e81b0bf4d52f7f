"""Runs commands on a pseudo-terminal, and reads the screen through a terminal emulator."""

import logging
import os
import pty
import re
import sys
import termios
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pexpect
import pyte
import pytest

from curricle.cli import main

from tests.support.study import PATIENCE

ROWS = 24
SIZING = ("COLUMNS", "LINES", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
"""Variables that would overrule the terminal itself."""


class Screen(pyte.Screen):
    """Keeps the lines that scroll away, and those that were too long for it."""

    def __init__(self, columns):
        super().__init__(columns, ROWS)
        self.sent, self.scrolled, self.overflowed, self.frames = b"", [], [], []
        self._stream = pyte.ByteStream(self)

    def feed(self, data):
        self.sent += data
        self._stream.feed(data)

    def _line(self, row):
        return "".join(self.buffer[row][x].data for x in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self._line(0))
        super().index()

    def draw(self, data):
        before = len(self.scrolled) + self.cursor.y
        super().draw(data)
        if len(self.scrolled) + self.cursor.y > before:
            self.overflowed.append(data)

    @property
    def text(self):
        return "\n".join([*self.scrolled, *map(self._line, range(self.lines))]).rstrip()

    @property
    def prose(self):
        """The text, however it was folded."""
        return " ".join(self.text.split())

    def assert_readable(self, live=False):
        """Nothing ran off the edge, and nothing but text was sent, apart from a live table's own moves."""
        sent = self.sent.decode()
        if live:
            sent = re.sub(r"\x1b\[(\?25[hl]|2K|1A)|\r", "", sent)
        assert not re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e]|\r(?!\r?\n)", sent), sent
        assert "Traceback" not in sent, sent
        assert not self.overflowed, self.text


@contextmanager
def terminal(columns, kind="xterm"):
    """Gives this process a terminal for its standard output and error. The screen is complete after the block."""
    screen, (master, slave) = Screen(columns), pty.openpty()
    termios.tcsetwinsize(slave, (ROWS, columns))

    def watch():
        with open(master, "rb", buffering=0) as reader, suppress(OSError):  # Linux reports the end as an error
            while data := reader.read(2**16):
                screen.feed(data)

    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        watching = pool.submit(watch)
        for name in SIZING:
            patch.delenv(name, raising=False)
        patch.setenv("TERM", kind)
        patch.setattr(logging, "lastResort", logging.lastResort)
        patch.setattr(warnings, "showwarning", warnings.showwarning)
        with open(slave, "w", encoding="utf-8", buffering=1) as file:
            for name in ("stdout", "stderr", "__stdout__"):
                patch.setattr(sys, name, file)
            yield screen
    watching.result()


def call(columns, *arguments, status=0):
    """Returns the screen after a command in this process."""
    with terminal(columns) as screen, pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["curricle", *map(str, arguments)])
        main()
    assert ending.value.code == status, screen.text
    return screen


def spawn(columns, *arguments, status=0, interrupt_at=None, python=sys.executable):
    """Returns the screen after a command in a process of its own, with a frame for each time that it wrote."""
    environment = {name: value for name, value in os.environ.items() if name not in SIZING} | {"TERM": "xterm"}
    screen, command = Screen(columns), ["-m", "curricle", *map(str, arguments)]
    with pexpect.spawn(python, command, dimensions=(ROWS, columns), env=environment, echo=False) as child:
        with suppress(pexpect.EOF):
            while True:
                screen.feed(child.read_nonblocking(2**16, PATIENCE))
                screen.frames.append(screen.text)
                if interrupt_at and interrupt_at in screen.prose:
                    interrupt_at = None
                    child.sendintr()
        assert status in (child.wait(), None), screen.text
    return screen
