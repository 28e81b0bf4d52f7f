"""Shows tables, plans and figures in a notebook. Elsewhere it does nothing, and imports nothing."""

import sys
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from curricle.api.sweeps import Plan, Result
from curricle.terminal.messages import counted

MAX_ROWS = 100
FIGURE_PIXELS = 720


def teach_notebook() -> None:
    """Has a running IPython show our tables, plans and results as HTML."""
    if shell := _shell():
        formatter = shell.display_formatter.formatters["text/html"]
        formatter.for_type_by_name("pyarrow.lib", "Table", _results)
        formatter.for_type(Plan, _plan)
        formatter.for_type(Result, _result)


def show_figure(png: Callable[[], bytes]) -> None:
    """Shows a figure under the running cell, as plotting libraries do. It is only drawn if there is one."""
    if shell := _shell():
        shell.display_pub.publish({"image/png": b64encode(png()).decode()}, {"image/png": {"width": FIGURE_PIXELS}})


def _shell() -> Any:
    return "IPython" in sys.modules and sys.modules["IPython"].get_ipython()


def _results(table: Any) -> str | None:
    """Returns a table as `export` prints it, or None for a table that is not ours."""
    from curricle_dashboards.columns import hints_of
    from curricle_dashboards.tables.display import display

    if not any("role" in hints_of(field) for field in table.schema):
        return None
    shown = display(table.slice(0, MAX_ROWS))
    rows = ([f"{cell.text} {cell.interval}".strip() for cell in row] for row in shown.rows)
    rates = any(hints_of(field).get("unit") == "rate" for field in table.schema)
    return _html(shown.header, rows, len(table), "Rates are in percent here, and fractions in the table." * rates)


def _plan(plan: Plan) -> str:
    rows = ((trial.id, trial.name, trial.steps) for trial in plan.trials[:MAX_ROWS])
    note = f"{counted(len(plan.trials), 'trial')}, {counted(plan.steps_total, 'step')}; {plan.steps_to_run:,} to run."
    return _html(("trial", "name", "steps"), rows, len(plan.trials), note)


def _result(result: Result) -> str:
    rows = ((t.id, t.name, t.state, t.error or "; ".join(t.warnings)) for t in result.trials[:MAX_ROWS])
    note = f"In {result.folder}." + (f" It stopped early: {result.stopped}." if result.stopped else "")
    return _html(("trial", "name", "state", "notes"), rows, len(result.trials), note)


def _html(header: Sequence[str], rows: Iterable[Sequence[object]], total: int, note: str) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    cut = f" These are the first {MAX_ROWS} of {total:,} rows." if total > MAX_ROWS else ""
    # The classes keep MathJax from reading a completion's dollar signs.
    table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", header)}</thead>{body}</table>'
    return f"{table}<p>{escape(note + cut)}</p>"
