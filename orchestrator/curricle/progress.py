"""Live progress on standard error: a table on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from curricle_trainers.job import Pulse

LINE_SECONDS = 10.0
SHOWN = ("loss", "reward")


def say(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(Text(message))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Progress:
    def __init__(self, record: Callable[[str], None]) -> None:
        """`record` gets the plain lines, also while a terminal shows the table."""
        self._record = record
        self._stages, self._done, self._began = 0, 0, time.monotonic()
        self._console = Console(stderr=True, soft_wrap=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._rows: dict[int, tuple[str, int, str]] = {}
        self._printed: dict[int, tuple[float, str]] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str, shown: bool = True) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        self._record(line := f"[{minutes:02}:{seconds:02}] {message}")
        if shown:
            self._console.print(Text(line))

    def expect(self, stages: int) -> None:
        self._stages += stages

    def start(self, number: int, name: str, end: int) -> None:
        self._rows[number] = name, end, "starting"
        self._printed[number] = time.monotonic(), "starting"
        self._draw()

    def update(self, number: int, pulse: Pulse) -> None:
        name, end, _ = self._rows[number]
        figures = "".join(f", {key} {pulse.metrics[key]:.3g}" for key in SHOWN if key in pulse.metrics)
        # Until it has read its checkpoint, a job does not know its step.
        text = "starting" if pulse.activity == "starting" else f"step {pulse.step}/{end}, {pulse.activity}{figures}"
        self._rows[number] = name, end, text
        when, last = self._printed[number]
        if text != last and time.monotonic() - when > LINE_SECONDS:
            self._printed[number] = time.monotonic(), text
            self.say(f"{name}: {text}", shown=not self._console.is_terminal)
        self._draw()

    def end(self, number: int, news: str, done: bool) -> None:
        self._done += done
        del self._printed[number]
        self.say(f"{self._rows.pop(number)[0]}: {news}" + f" ({self._done} of {self._stages})" * done)
        self._draw()

    def _draw(self) -> None:
        if self._console.is_terminal:
            table = Table(f"{self._done} of {counted(self._stages, 'stage')} done", "", box=None)
            for name, _, text in self._rows.values():
                table.add_row(Text(name), Text(text))
            self._live.update(table, refresh=True)
