"""Opens folders as a study and writes its report, for the API and for MLflow's artifacts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from curricle.folder.records import Folder
from curricle.results import provenance
from curricle.results.study import FolderStudy
from curricle_dashboards.errors import RequestError
from curricle_datasets.core.errors import InputError


@contextmanager
def open_study(folders: Sequence[Folder], where: Sequence[str] = (), superseded: bool = False) -> Iterator[FolderStudy]:
    """Yields the folders' study. Within the block, a request that it cannot meet raises InputError."""
    try:
        yield FolderStudy(folders, where, superseded)
    except RequestError as error:
        raise InputError(str(error)) from None


def write_report(
    study: FolderStudy, path: Path, baseline: Mapping[str, str] | None = None, options: Sequence[str] = ()
) -> None:
    """Writes the study's HTML report, with what it takes to repeat each of its sweeps.

    `options` are the words of the command line that chose the trials, which the page's own commands repeat.
    """
    from curricle_dashboards.report import page  # it is slow to import, and tables do without it

    sweeps = [page.Provenance(f.root.name, provenance.sweep_file(f), provenance.facts(f)) for f in study.folders]
    path.write_text(page.report(study, sweeps, baseline, options), encoding="utf-8", errors="replace")
