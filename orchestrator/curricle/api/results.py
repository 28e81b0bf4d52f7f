"""Tables, comparisons, figures and the report. Their libraries are imported on use, so that planning is quick.

Each takes one sweep folder or several, and writes nothing there. `where` selects trials as in every command.
`by` names the axes to keep apart, and averages over the others; without it only seeds are averaged.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from curricle.folder.records import Folder
from curricle.results.measures import column
from curricle_dashboards.errors import RequestError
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
    """`levels`, `summary`, `benchmarks`, `gui`, `screenspot`, `training` or `samples`.

    `out` also gets it, in the format of its suffix.
    """
    from curricle_dashboards.tables import formats, make

    path = out and _target(out, formats.SUFFIXES)
    with _study(folder, where, superseded, averages) as study:
        steps, across = None if step is None else _step(step), pivot and column(pivot)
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
) -> "pa.Table":
    """Paired differences from a `baseline` such as "curriculum=standard", `on` splits, levels or benchmarks."""
    from curricle_dashboards.analysis import comparison
    from curricle_dashboards.analysis.gui import GuiScorer
    from curricle_dashboards.analysis.scores import Scorer
    from curricle_dashboards.tables import formats

    path = out and _target(out, formats.SUFFIXES)
    if not baseline:
        raise InputError("--baseline is needed, such as curriculum=standard")
    with _study(folder, where, superseded, averages) as study:
        # `on` may name any column of the GUI tables.
        scorer = GuiScorer(study, _step(step)) if on and measure == "accuracy" else Scorer(study, measure, _step(step))
        found = comparison.compare(scorer, [_baseline(baseline)], _axes(by) or None, _words(on))
        if path:
            formats.write(found, path)
    return found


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
) -> Path:
    """Draws one kind of figure as PDF, SVG or PNG. The axis `color` has the colours, and the others the panels."""
    from curricle_dashboards.analysis.scores import Scorer
    from curricle_dashboards.figures import canvas, kinds

    path = _target(out, canvas.SUFFIXES)
    if kind not in kinds.FIGURES:
        raise InputError(f"there is no figure {kind!r}. There are: {', '.join(kinds.FIGURES)}")
    make, own = kinds.FIGURES[kind]
    with _study(folder, where, superseded, averages) as study:
        drawing = make(kinds.Request(Scorer(study, own or measure, _step(step)), color and column(color), _axes(by)))
        if len(drawing.panels) > MAX_PANELS:
            raise InputError(f"that is {len(drawing.panels)} panels. Pick trials with --where, or average with --by")
        path.write_bytes(canvas.render(drawing, path.suffix))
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
    """Writes one HTML file that works offline."""
    from curricle.results import provenance
    from curricle_dashboards.report import page as page

    path = _target(out, (".html", ".htm"))
    with _study(folder, where, superseded, averages) as study:
        origins = [page.Origin(f.root.name, provenance.sweep_file(f), provenance.facts(f)) for f in study.folders]
        path.write_text(page.report(study, origins, _baseline(baseline)), encoding="utf-8", errors="replace")
    return path


@contextmanager
def _study(
    folder: Folders, where: Sequence[str], superseded: bool, averages: Mapping[str, Sequence[str]] | None
) -> Iterator["FolderStudy"]:
    from curricle.results.study import FolderStudy

    paths = folder if isinstance(folder, Sequence) and not isinstance(folder, str) else [folder]
    if not paths:
        raise InputError("expected at least one sweep folder")
    try:
        study = FolderStudy([Folder(path) for path in paths], _listed(where), superseded)
        if averages:
            study.set_averages({name: _words(members) for name, members in averages.items()})
        yield study
    except RequestError as error:
        raise InputError(str(error)) from None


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
