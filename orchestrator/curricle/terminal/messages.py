"""Messages for the user, on standard error."""

import sys
from contextlib import suppress

from curricle.terminal.streams import tell
from curricle.terminal.text import inert


def echo(message: str) -> None:
    """Prints a message on standard error, with its control codes spelled out."""
    with suppress(OSError):  # a closed pipe or terminal is no reason to end a run
        tell(inert(message), sys.stderr)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in "1 trial" and "2,000 trials"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
