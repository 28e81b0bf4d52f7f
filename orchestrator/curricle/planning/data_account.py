"""A plan's account of how each of the user's data sets was read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from curricle_datasets.reading import Reading
from curricle_datasets.settings import MIXTURE
from curricle_trainers.trial.sources import Sources
from curricle_trainers.trial.spec import TrialSpec


def data_readings(specs: Iterable[TrialSpec], sources: Sources) -> list[Reading]:
    """Returns each different reading of these trials' files once, under the path that the sweep file gives."""
    alike = {(own.config.dataset.model_dump_json(), repr(own.config.eval.benchmarks)): own for own in specs}
    return list({repr(own): own for spec in alike.values() for own in _readings(spec, sources)}.values())


def _readings(spec: TrialSpec, sources: Sources) -> Iterator[Reading]:
    dataset = spec.config.dataset
    for part in dataset.parts().values() or [dataset]:
        yield from _as_written(sources.dataset(part).dataset.readings, part.path, part.eval_path)
    for benchmark in spec.config.eval.benchmarks:
        if benchmark.task != MIXTURE:
            yield from _as_written(sources.benchmark(benchmark).readings, benchmark.path)


def _as_written(readings: Iterable[Reading], *paths: str | tuple[str, ...] | None) -> Iterator[Reading]:
    for reading, path in zip(readings, paths, strict=False):
        yield replace(reading, path=", ".join(path) if isinstance(path, tuple) else path or reading.path)
