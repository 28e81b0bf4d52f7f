"""Tables, comparisons, figures and the report. Their libraries are imported on use, so that planning is quick.

Each takes one sweep folder or several, and writes nothing there.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from curricle.api.notebook import show_figure
from curricle.folder.records import Folder
from curricle.results.measures import column
from curricle_datasets.core.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from curricle.results.study import FolderStudy
    from curricle_dashboards.study import Step

__all__ = ["compare", "export", "figure", "report"]

Folders = str | Path | Sequence[str | Path]
MAX_PANELS = 48


def export(
    folder: Folders,
    table: str = "levels",
    *,
    where: Sequence[str] = (),
    step: int | str | None = None,
    measure: str = "accuracy",
    by: Sequence[str] = (),
    pivot: str | None = None,
    columns: Sequence[str] = (),
    intervals: bool = True,
    baseline: str | Sequence[str] = (),
    averages: Mapping[str, Sequence[str]] | None = None,
    superseded: bool = False,
    out: str | Path | None = None,
) -> "pa.Table":
    """Returns a table of results.

    Args:
        folder: A sweep folder, or several to read as one.
        table: `levels`, `summary`, `benchmarks`, `gui`, `screenspot`, `training`, `samples` or `rollouts`.
        where: Clauses that select trials, such as "algorithm=ppo,grpo".
        step: A number, "final" or "all". The default is "all" for `levels`, `training` and `rollouts`, else "final".
        measure: `accuracy`, `response_length`, `format_rate`, `truncated_rate`, `pass@K`, or a grader's metric.
        by: The axes to keep apart, averaging over the others. Without it, only seeds are averaged.
        pivot: An axis, `difficulty` or `step`, whose values get columns of their own.
        columns: The only values to keep.
        intervals: Whether each value `x` has its 95% interval, in `x_low` and `x_high`.
        baseline: For tables of benchmarks, the setting over which to show gains, such as "capo.switch=0".
        averages: Groups of benchmarks, by name. By default those with the same grader are a group.
        superseded: Whether to add the trials that only earlier sweeps in the folder had.
        out: A file that also gets the table, in the format of its suffix.
    """
    from curricle_dashboards.tables import formats, make

    path = out and _target(out, formats.SUFFIXES)
    with _study(folder, where, superseded, averages) as study:
        steps = None if step is None else _step(step)
        across = pivot and column(pivot)
        found = make.make_table(study, table, steps, measure, _axes(by), _baseline(baseline), across, _words(columns))
        found = found if intervals else make.without_intervals(found)
        if path:
            formats.write(found, path)
    return found


def compare(
    folder: Folders,
    baseline: str | Sequence[str],
    *,
    where: Sequence[str] = (),
    on: Sequence[str] = (),
    step: int | str = "final",
    measure: str = "accuracy",
    by: Sequence[str] = (),
    averages: Mapping[str, Sequence[str]] | None = None,
    superseded: bool = False,
    out: str | Path | None = None,
    interactions: bool = False,
) -> "pa.Table":
    """Returns a table of each setting's paired difference from its baseline, with intervals, p-values and a verdict.

    The findings in words, which are those of the report, are in the table's `schema.metadata[b"findings"]`.

    Args:
        folder: A sweep folder, or several to read as one.
        baseline: The value of one or more axes to compare with, such as "curriculum=standard".
        where: Clauses that select trials, such as "algorithm=ppo,grpo".
        on: The splits, levels (`d7`), benchmarks or averages to test. By default all but `gap` and single levels.
        step: A number, or "final" for each trial's last.
        measure: `accuracy`, `response_length`, `format_rate`, `truncated_rate`, `pass@K`, or a grader's metric.
        by: The axes to keep apart, averaging over the others. Without it, only seeds are averaged.
        averages: Groups of benchmarks, by name. By default those with the same grader are a group.
        superseded: Whether to add the trials that only earlier sweeps in the folder had.
        out: A file that also gets the table, in the format of its suffix.
        interactions: Whether the table should instead test if each effect depends on another axis, such as the model.
    """
    from curricle_dashboards.analysis import comparison
    from curricle_dashboards.analysis.gui import GuiScorer
    from curricle_dashboards.analysis.scores import Scorer
    from curricle_dashboards.report.findings import Story
    from curricle_dashboards.tables import formats

    path = out and _target(out, formats.SUFFIXES)
    if interactions and by:
        raise InputError("--by: --interactions tests every axis in turn. Pick trials with --where")
    if not baseline:
        raise InputError("--baseline is needed, such as curriculum=standard")
    with _study(folder, where, superseded, averages) as study:
        # `on` may name any column of the GUI tables.
        scorer = GuiScorer(study, _step(step)) if on and measure == "accuracy" else Scorer(study, measure, _step(step))
        against = _baseline(baseline)
        story = Story(scorer, against, _words(on))
        found = (
            story.interactions if interactions else comparison.compare(scorer, [against], _axes(by) or None, _words(on))
        )
        if path:
            formats.write(found, path)
        return found.replace_schema_metadata({"findings": "\n".join(story.lines(found))})


def figure(
    folder: Folders,
    kind: str,
    out: str | Path,
    *,
    where: Sequence[str] = (),
    color: str | None = None,
    step: int | str = "final",
    measure: str = "accuracy",
    by: Sequence[str] = (),
    averages: Mapping[str, Sequence[str]] | None = None,
    superseded: bool = False,
    on: Sequence[str] = (),
    x: str = "step",
    tokenizer: str | None = None,
) -> Path:
    """Draws a figure, and returns its path.

    Args:
        folder: A sweep folder, or several to read as one.
        kind: The kind of figure, such as `accuracy`, `levels` or `bars`. docs/figures.md lists them.
        out: The file to write: PDF, SVG or PNG.
        where: Clauses that select trials, such as "algorithm=ppo,grpo".
        color: The axis that has the colours, or for `curve` also `difficulty`. The other axes have panels.
        step: A number, or "final" for each trial's last.
        measure: `accuracy`, `response_length`, `format_rate`, `truncated_rate`, `pass@K`, or a grader's metric.
        by: The axes to keep apart, averaging over the others. Without it, only seeds are averaged.
        averages: Groups of benchmarks, by name. By default those with the same grader are a group.
        superseded: Whether to add the trials that only earlier sweeps in the folder had.
        on: The splits (`in_dist`, `ood`, `gap`), levels (`d7`), benchmarks or averages to show.
        x: "step" or "epoch", for the figures over time. `curve` also takes a training metric as its `measure`.
        tokenizer: For `problem_length`, the model whose tokens to count. By default one of the sweep's.
    """
    from curricle_dashboards.figures import canvas, kinds

    path = _target(out, canvas.SUFFIXES)
    with _study(folder, where, superseded, averages) as study:
        hue, axes, parts = color and column(color), _axes(by), _words(on)
        chart = kinds.chart(study, kind, measure, _step(step), color=hue, by=axes, on=parts, x=x, tokenizer=tokenizer)
        if len(chart.panels) > MAX_PANELS:
            raise InputError(f"that is {len(chart.panels)} panels. Pick trials with --where, or average with --by")
        path.write_bytes(canvas.render(chart, path.suffix))
        show_figure(lambda: canvas.render(chart, ".png"))
    return path


def report(
    folder: Folders,
    out: str | Path,
    *,
    where: Sequence[str] = (),
    baseline: str | Sequence[str] = (),
    averages: Mapping[str, Sequence[str]] | None = None,
    superseded: bool = False,
) -> Path:
    """Writes the report, one HTML file that works offline, and returns its path.

    Args:
        folder: A sweep folder, or several to read as one.
        out: The file to write.
        where: Clauses that select trials, such as "algorithm=ppo,grpo".
        baseline: The setting that the findings compare with. By default the standard curriculum and no CAPO.
        averages: Groups of benchmarks, by name. By default those with the same grader are a group.
        superseded: Whether to add the trials that only earlier sweeps in the folder had.
    """
    from curricle.results.export import write_report

    path = _target(out, (".html", ".htm"))
    with _study(folder, where, superseded, averages) as study:
        options = [word for clause in _listed(where) for word in ("--where", clause)]
        for name in averages or ():
            options += ["--average", f"{name}={','.join(study.averages[name])}"]
        write_report(study, path, _baseline(baseline), options + ["--superseded"] * superseded)
    return path


@contextmanager
def _study(
    folder: Folders, where: Sequence[str], superseded: bool, averages: Mapping[str, Sequence[str]] | None
) -> Iterator["FolderStudy"]:
    from curricle.results.export import open_study

    paths = folder if isinstance(folder, Sequence) and not isinstance(folder, str) else [folder]
    if not paths:
        raise InputError("expected at least one sweep folder")
    with open_study([Folder(path) for path in paths], _listed(where), superseded) as study:
        if averages:
            study.set_averages({name: _words(members) for name, members in averages.items()})
        yield study


def _target(out: str | Path, suffixes: Sequence[str]) -> Path:
    path = Path(out)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{out}: expected a name that ends in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{out}: expected a file in a folder that exists")
    return path


def _step(step: int | str) -> "Step":
    if step in ("final", "all"):
        return "final" if step == "final" else "all"
    if not str(step).isdecimal():
        raise InputError(f"--step {step}: expected a number, `final` or `all`")
    return int(step)


def _listed(texts: str | Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _words(texts: Sequence[str]) -> list[str]:
    return [word.strip() for text in _listed(texts) for word in text.split(",")]


def _axes(names: Sequence[str]) -> list[str]:
    return [column(name) for name in _words(names)]


def _baseline(clauses: str | Sequence[str]) -> dict[str, str]:
    found = {}
    for clause in _listed(clauses):
        name, equals, value = (part.strip() for part in clause.partition("="))
        if not equals or column(name) in found:
            raise InputError(f"--baseline {clause}: expected one value for each axis, such as curriculum=standard")
        found[column(name)] = value
    return found
