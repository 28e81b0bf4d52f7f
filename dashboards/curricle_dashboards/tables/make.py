"""Picks a table by name, and pivots it."""

from collections.abc import Sequence

import pyarrow as pa

from curricle_dashboards.analysis import gui
from curricle_dashboards.analysis.comparison import Baseline
from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.columns import KEY, NOTE, Hints, Row, bounds_in, from_rows, hints_of
from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Step, Study, format_value
from curricle_dashboards.tables import listings, summaries
from curricle_dashboards.tables.display import BLOCKS

TABLES = ("levels", "summary", "benchmarks", *gui.TABLES, "training", "samples", "rollouts")
QUALIFIERS = ("trained_on", "missing", "pooled")
"""The notes without which a row's values could mislead."""


def make_table(
    study: Study,
    name: str,
    step: Step | None = None,
    measure: str = "accuracy",
    by: Sequence[str] = (),
    baseline: Baseline | None = None,
    across: str | None = None,
    columns: Sequence[str] = (),
) -> pa.Table:
    """Returns one of `TABLES`, narrowed to `columns` and pivoted `across` a key if those are given."""
    if name not in TABLES:
        raise RequestError(f"--table {name}: expected one of {', '.join(TABLES)}")
    if baseline and name not in ("benchmarks", *gui.TABLES):
        raise RequestError("--baseline is for the tables of benchmarks. For the others, use `curricle compare`")
    if by and name in ("samples", "rollouts"):
        raise RequestError("--by: completions cannot be averaged. Pick trials with --where")
    measure = study.headline_for(measure)
    by = [*by, across] if by and across and across in study.columns else by
    if name == "training":
        steps = "all" if step is None else step
        table = summaries.training_means(study, by, steps) if by else listings.training(study, steps)
    elif name == "rollouts":
        table = listings.rollouts(study, "all" if step is None else step)
    elif step == "all" and (by or name not in ("levels", "samples")):
        raise RequestError("--step all: a table of means is of one step, `final` or a number")
    elif name == "levels" and not by and step in (None, "all"):
        table = listings.levels(study, k=study.measure(measure).k)
    elif name == "samples" and step == "all":
        table = listings.samples(study, "all")
    else:
        table = _at_one_step(Scorer(study, measure, "final" if step is None else step), name, by, baseline, not across)
    if across and name == "levels":  # one measure across the page, not nine
        columns = columns or [measure]
    table = _narrowed(table, columns) if columns else table
    return pivot(table, across, () if by else study.axes) if across else table


def without_intervals(table: pa.Table) -> pa.Table:
    """Returns a table without the ends of its intervals."""
    return table.drop_columns(list(bounds_in(table)))


def _narrowed(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Returns a table with only these values, and the columns that name or qualify a row."""
    named = [field.name for field in table.schema if hints_of(field) == KEY]
    offered = [name for name in without_intervals(table).column_names if name not in named]
    if unknown := [name for name in columns if name not in table.column_names]:
        raise RequestError(f"--columns {unknown[0]}: expected some of {', '.join(offered)}")
    bounds = bounds_in(table)
    values = [name + side for name in columns for side in ("", "_low", "_high") if not side or name + side in bounds]
    wanted = [*named, *values, "seeds", *QUALIFIERS]
    return table.select([name for name in dict.fromkeys(wanted) if name in table.column_names])


def _at_one_step(scorer: Scorer, name: str, by: Sequence[str], baseline: Baseline | None, brief: bool) -> pa.Table:
    if name == "summary":
        return summaries.summary(scorer, by)
    if name == "benchmarks":
        return summaries.benchmarks(scorer, by, baseline, brief)
    if name in gui.TABLES:
        return summaries.benchmarks(_gui_scorer(scorer, name), by, baseline, brief)
    if name == "samples":
        return listings.samples(scorer.study, scorer.step)
    return summaries.level_means(scorer, by) if by else listings.levels(scorer.study, scorer.step, scorer.info.k)


def _gui_scorer(scorer: Scorer, table: str) -> Scorer:
    if scorer.measure != "accuracy":
        raise RequestError(f"--measure: the `{table}` table has its own. Use --table benchmarks")
    own = gui.GuiScorer(scorer.study, scorer.step, table)
    if not own.benchmarks():
        wanted = "a GUI task or benchmark" if table == "gui" else f"the benchmark {gui.GROUNDING}"
        raise RequestError(f"--table {table}: no trial has a result on {wanted} at that step")
    return own


def pivot(table: pa.Table, across: str, axes: Sequence[str]) -> pa.Table:
    """Returns a table in which each value of one key has columns of its own."""
    hints = {field.name: hints_of(field) for field in table.schema}
    named = [name for name in hints if hints[name] == KEY]
    if across not in named:
        raise RequestError(f"--pivot {across}: expected one of {', '.join(named)}")
    # A split follows from a difficulty, and a label from a method: either would keep values on separate rows.
    follower = "split" if across == "difficulty" else "label" if across in axes else None
    index = [name for name in named if name not in (across, follower)]
    values = [name for name in hints if hints[name].get("role") == "value"]
    alone = len(set(values) - bounds_in(table)) == 1
    rows: dict[tuple[object, ...], Row] = {}
    columns: dict[str, Hints] = {}
    partial: set[tuple[tuple[object, ...], str]] = set()
    for source in table.to_pylist():
        key, head = tuple(source[name] for name in index), format_value(source[across])
        row = rows.setdefault(key, {})
        for name in values:
            column = head + name.removeprefix(values[0]) if alone else f"{head} {name}"
            if column in row or column in index:
                raise RequestError(f"--pivot {across}: two rows would share a cell. Narrow them with --where or --by")
            row[column], columns[column] = source[name], hints[name] | ({} if across in BLOCKS else {"pivoted": name})
            if source.get("missing"):
                partial.add((key, column))
        row |= {name: source[name] for name in index}
        if source.get("seeds"):
            row["seeds"] = min(source["seeds"], row.get("seeds", source["seeds"]))
        for note in QUALIFIERS:
            if source.get(note):
                row[note] = "; ".join(filter(None, (row.get(note), f"{head}: {source[note]}")))
    notes = {note: NOTE for note in ("seeds", *QUALIFIERS) if note in hints}
    # The row's `missing` now speaks of several means, so each column keeps which of its own are partial.
    for column, own in columns.items():
        if "best" in own:
            places = (str(place) for place, key in enumerate(rows) if (key, column) in partial)
            columns[column] = {**own, "partial": " ".join(places)}
    return from_rows(list(rows.values()), dict.fromkeys(index, KEY) | columns | notes)
