"""A folder's tables as rows, and its figures as Matplotlib axes."""

from matplotlib.figure import Figure

from curricle.api.results import export
from curricle.folder.records import Folder
from curricle.results.study import FolderStudy
from curricle_dashboards.figures.kinds import chart
from curricle_dashboards.figures.marks import draw


def rows(*arguments, **options):
    return export(*arguments, **options).to_pylist()


def drawn(folder, kind, where=(), measure="accuracy", **options):
    """Returns a figure's panels by title, and its note."""
    drawing = chart(FolderStudy([Folder(folder)], where), kind, measure, **options)
    panels = {panel.title: Figure().subplots() for panel in drawing.panels}
    for panel in drawing.panels:
        draw(panel, panels[panel.title])
    return panels, drawing.note
