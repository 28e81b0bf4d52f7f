"""status, once or as a live table."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

import curricle
from curricle.cli.app import app, print_json
from curricle.cli.options import Address, AsJson, Directory, Where
from curricle.terminal.messages import counted, duration, echo
from curricle.terminal.streams import tell
from curricle.terminal.table import Column, columns_of, lay_out, print_table
from curricle.terminal.text import fold_prose
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.alarms import alarm_name

MAX_TRIALS_NAMED = 5
MAX_ACCURACIES = 3
WATCH_SECONDS = 2.0
URGENCY = ("running", "failed", "pending", "stopped", "done")
"""The order of the live table, which drops its last rows when the screen is short."""

Trials = Sequence[curricle.TrialStatus]


@app.command()
def status(
    folder: Directory,
    where: Where = None,
    as_json: AsJson = False,
    address: Address = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep a live table of steps, rewards and accuracies, until all end.")
    ] = False,
) -> None:
    """Show where each trial stands, and the time left."""
    read = partial(curricle.on_cluster(curricle.status, address), folder, where=where or ())
    if watch and as_json:
        raise InputError("--watch draws a table, so it does not go with --json")
    trials = _watch(read) if watch else read()
    if as_json:
        print_json({"trials": [vars(trial) for trial in trials]})
        return
    print_table(_columns(trials, figures=watch))
    tell(f"\n{_totals(trials)}")
    print_warnings(trials)
    print_failures(trials)


def _columns(trials: Trials, figures: bool) -> list[Column]:
    """With `figures`, rewards and accuracies take the place of the ids."""
    rows = ((t.id, t.name, t.state, f"{t.step}/{t.steps}") for t in trials)
    columns = columns_of(("trial", "name", "state", "step"), rows, keys=["name" if figures else "trial"])
    if figures:
        del columns[0]
        if any(t.reward is not None for t in trials):
            columns.append(Column("reward", ["" if t.reward is None else f"{t.reward:.3f}" for t in trials], True))
        for name in list(dict.fromkeys(name for t in trials for name in t.accuracy))[:MAX_ACCURACIES]:
            cells = [f"{t.accuracy[name]:.1%}" if name in t.accuracy else "" for t in trials]
            columns.append(Column(name, cells, numeric=True))
    if any(trial.warnings for trial in trials):
        columns.append(Column("warnings", [", ".join(map(alarm_name, t.warnings)) for t in trials]))
    return columns


def _totals(trials: Trials) -> str:
    states = ", ".join(f"{count} {state}" for state, count in Counter(t.state for t in trials).items())
    left = next((t.seconds_left for t in trials if t.seconds_left is not None), None)
    return states if left is None else f"{states}; about {duration(left)} left in the run"


def _watch(read: Callable[[], Trials]) -> Trials:
    """Shows the trials until none waits or runs, or until Ctrl-C, and returns them as they last were."""
    console, trials, said = Console(stderr=True), read(), ""
    draws = sys.stderr.isatty() and console.is_interactive
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    try:
        while any(trial.state in ("pending", "running") for trial in trials):
            if draws:
                live.start()
                live.update(Text(_screen(trials, *console.size)), refresh=True)
            elif said != (said := _totals(trials)):
                echo(said)
            time.sleep(WATCH_SECONDS)
            trials = read()
    except KeyboardInterrupt:
        pass
    finally:
        live.stop()
    return trials


def _screen(trials: Trials, width: int, height: int) -> str:
    """Returns as much of the table as fits. What scrolled off the top could not be redrawn."""
    shown = sorted(trials, key=lambda trial: URGENCY.index(trial.state))[: max(1, height - 4)]
    while len(lines := list(lay_out(_columns(shown, figures=True), width))) > height - 4 and shown[1:]:
        shown.pop()
    hidden = f" ({len(trials) - len(shown):,} not shown)" if trials[len(shown) :] else ""
    return "\n".join([*lines, fold_prose(f"{_totals(trials)}{hidden}. Ctrl-C ends this view, and not the run.", width)])


def print_warnings(trials: Trials, error: bool = False) -> None:
    """Prints each alarm once, with the first trials that raise it, on standard error if `error` is set."""
    raised = defaultdict(list)
    for trial in trials:
        for warning in trial.warnings:
            raised[warning].append(trial.name)
    for warning, names in raised.items():
        more = f"; and {len(names) - MAX_TRIALS_NAMED:,} more" if len(names) > MAX_TRIALS_NAMED else ""
        which = f"In {counted(len(names), 'trial')}: {'; '.join(names[:MAX_TRIALS_NAMED])}{more}"
        (echo if error else tell)(f"\nwarning: {warning}.\n  {which}")


def print_failures(trials: Trials, error: bool = False) -> None:
    """Prints each failed trial's error and log, on standard error if `error` is set."""
    for trial in trials:
        if trial.error:
            log = f"\n  log: {trial.log}" if trial.log else ""
            (echo if error else tell)(f"\n{trial.name}: {trial.error}{log}")
