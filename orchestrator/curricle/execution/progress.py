"""Live progress on standard error: a table on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from curricle.terminal.messages import counted, duration, echo
from curricle.terminal.table import columns_of, lay_out
from curricle_trainers.runtime import Heartbeat
from curricle_trainers.storage.alarms import alarm_name

LINE_SECONDS = 10.0
SHOWN_METRICS = ("loss", "reward")


class Progress:
    """Shows a run's stages as they start, advance and end."""

    def __init__(self, record: Callable[[str], None]) -> None:
        """`record` gets the plain lines, also while a terminal shows the table."""
        self._record = record
        self._stages = 0
        self._done = 0
        self.seconds_left: float | None = None
        self._began = time.monotonic()
        self._console = Console(stderr=True)
        self._draws = sys.stderr.isatty() and self._console.is_interactive
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._rows: dict[int, tuple[str, int, str]] = {}
        self._printed: dict[int, tuple[float, str]] = {}
        self._warned: dict[str, set[int]] = {}
        """The jobs for which each alarm has been announced."""
        self._notices: set[str] = set()

    def __enter__(self) -> Self:
        if self._draws:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def echo(self, message: str, shown: bool = True) -> None:
        """Records a line with the time since the start, and prints it if it is to be `shown`."""
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        line = f"[{minutes:02}:{seconds:02}] {message}"
        self._record(line)
        if shown:
            echo(line)

    def expect(self, stages: int) -> None:
        """Adds a round's stages to the total."""
        self._stages += stages

    def start(self, number: int, name: str, end: int) -> None:
        """Adds a row for a job that trains to step `end`."""
        self._rows[number] = name, end, "starting"
        self._printed[number] = time.monotonic(), "starting"
        self._draw()

    def update(self, number: int, heartbeat: Heartbeat) -> None:
        """Shows a job's latest heartbeat."""
        name, end, _ = self._rows[number]
        figures = "".join(f", {key} {heartbeat.metrics[key]:.3g}" for key in SHOWN_METRICS if key in heartbeat.metrics)
        # Until it has read its checkpoint, a job does not know its step.
        text = (
            "starting"
            if heartbeat.activity == "starting"
            else f"step {heartbeat.step}/{end}, {heartbeat.activity}{figures}"
        )
        if heartbeat.warnings:
            text += f" ({', '.join(map(alarm_name, heartbeat.warnings))})"
        self._rows[number] = name, end, text
        self._warn(number, name, heartbeat)
        for notice in (heartbeat.notice or "").splitlines():
            if notice not in self._notices:
                self._notices.add(notice)
                self.echo(f"note: {notice}")
        when, last = self._printed[number]
        if text != last and time.monotonic() - when > LINE_SECONDS:
            self._printed[number] = time.monotonic(), text
            self.echo(f"{name}: {text}{self._time_left()}", shown=not self._draws)
        self._draw()

    def end(self, number: int, news: str, done: bool) -> None:
        """Replaces a job's row with a line on how it ended."""
        self._done += done
        del self._printed[number]
        name, _, _ = self._rows.pop(number)
        self.echo(f"{name}: {news} ({self._done} of {self._stages}){self._time_left()}" if done else f"{name}: {news}")
        self._draw()

    def _time_left(self) -> str:
        return "" if self.seconds_left is None else f"; about {duration(self.seconds_left)} left"

    def _warn(self, number: int, name: str, heartbeat: Heartbeat) -> None:
        """Announces each alarm once for a job, and with its remedy once for the run."""
        for warning in heartbeat.warnings:
            jobs = self._warned.setdefault(warning, set())
            if number not in jobs:
                self.echo(f"warning: {name}, step {heartbeat.step}: {alarm_name(warning) if jobs else warning}")
                jobs.add(number)

    def _draw(self) -> None:
        if self._draws:
            width, height = self._console.size
            # What scrolls off the top could not be redrawn, so the table keeps to the screen.
            rows = [(name, text) for name, _, text in self._rows.values()]
            shown = rows[: max(1, height - 3)]
            while len(lines := list(lay_out(columns_of(("", ""), shown), width))[1:]) > height - 3 and shown[1:]:
                shown.pop()
            more = f"; {len(rows) - len(shown):,} more are running" if rows[len(shown) :] else ""
            title = f"{self._done} of {counted(self._stages, 'stage')} done{more}{self._time_left()}"
            self._live.update(Text("\n".join([title, *lines])), refresh=True)
