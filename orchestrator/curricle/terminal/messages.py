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


def duration(seconds: float) -> str:
    """Returns an estimate of time no more exactly than it deserves, as in "40 s", "12 min" and "3 h 20 min"."""
    if seconds < 55:
        return f"{max(1, round(seconds / 10)) * 10} s"
    if seconds < 3570:
        return f"{round(seconds / 60)} min"
    hours, tens = divmod(round(seconds / 600), 6)
    return f"{hours // 24} d {hours % 24} h" if hours >= 48 else f"{hours} h" + (f" {tens}0 min" if tens else "")
