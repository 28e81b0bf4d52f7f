"""Standard output and error: how wide they are, and what may reach them when they are a terminal."""

import logging
import os
import sys
import warnings
from typing import Any, TextIO, cast

from curricle.terminal.text import fold_prose, inert

USUAL_WIDTH = 80
"""The width assumed for a terminal that reports no size."""


def width_of(stream: TextIO) -> int | None:
    """Returns a terminal's width in columns, or None for a pipe or a file."""
    if not stream.isatty():
        return None
    chosen = os.environ.get("COLUMNS", "")
    return (int(chosen) if chosen.isdecimal() else os.get_terminal_size(stream.fileno()).columns) or USUAL_WIDTH


def tell(text: str, stream: TextIO | None = None) -> None:
    """Prints prose, by default on standard output: folded and inert on a terminal, and unchanged in a pipe."""
    stream = stream or sys.stdout
    width = width_of(stream)
    stream.write((fold_prose(text, width) if width else text) + "\n")
    stream.flush()


class Shield:
    """A terminal's stream that spells out control codes, and characters that its encoding lacks."""

    def __init__(self, stream: TextIO) -> None:
        self.bare = stream

    def write(self, text: str) -> int:
        """Writes `text` inert, and returns its length as given."""
        self.bare.write(inert(text).encode(self.bare.encoding, "backslashreplace").decode(self.bare.encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bare, name)


def shield_terminal() -> None:
    """Shields the standard streams that are terminals, so that no single `print` has to remember to.

    It lasts until the process ends, since Python prints a traceback last of all.
    """
    if sys.stdout.isatty():
        sys.stdout = cast(TextIO, Shield(sys.stdout))
    if sys.stderr.isatty():
        sys.stderr = shielded = cast(TextIO, Shield(sys.stderr))
        logging.lastResort = logging.StreamHandler(shielded)
        logging.lastResort.setLevel(logging.WARNING)
        warnings.showwarning = _show_warning


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    tell(f"{category.__name__}: {message}", sys.stderr)
