"""What a plan says about its data: problems that are both trained on and evaluated, and outdated graders."""

from collections.abc import Iterable, Iterator

from curricle_datasets.catalog import open_benchmark
from curricle_datasets.files.dataset import FileDataset
from curricle_datasets.files.splits import wording
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.normalize import is_rl
from curricle_trainers.trial.sources import Sources, read_problems
from curricle_trainers.trial.spec import TrialSpec


def data_warnings(specs: Iterable[TrialSpec], sources: Sources) -> list[str]:
    """Returns each warning about these trials' data once."""
    alike = {(own.content, *(evaluation.key for evaluation in own.evaluations)): own for own in specs}
    found = (text for own in alike.values() for text in (*_overlaps(own, sources), *_outdated(own, sources)))
    return list(dict.fromkeys(found))


def _overlaps(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """Only local files are compared, since a plan needs no network."""
    if not spec.dataset.path:
        return
    stages = [sources.dataset(own.config.dataset).dataset for own in (spec, spec.warm) if own]
    for evaluation in spec.evaluations:
        source = evaluation.source
        if isinstance(source, DatasetSettings):
            written = spec.config.dataset.model_copy(update={"train_levels": source.train_levels})
            if isinstance(dataset := sources.dataset(written).dataset, FileDataset):
                yield from dataset.warnings
        elif source.path and spec.schedule.steps:
            trained = {wording(problem) for stage in stages for problem in stage.train()}
            problems = read_problems(source, "eval")[1]
            if shared := sum(wording(problem) in trained for problem in problems):
                yield (
                    f"eval.benchmarks: {shared:,} of the {len(problems):,} problems of {source.name} are in "
                    f"{spec.config.dataset.path} too, so its score counts problems that were trained on"
                )


def _outdated(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A folder keeps to the graders that it began with."""
    reward = sources.dataset(spec.config.dataset).dataset.grader
    if is_rl(spec.config) and GRADERS.at(reward, sources.training_versions) != reward:
        yield (
            f"the grader {reward} has been corrected since this folder began. Training here keeps to the old one, "
            "so that its trials stay the same; run in a new folder to train with the correction"
        )
    for grader in (_grader(evaluation, reward) for evaluation in spec.evaluations):
        if GRADERS.at(grader, sources.evaluation_versions) != grader:
            yield f"this folder's evaluations use an old version of the grader {grader}; `curricle regrade` renews them"


def _grader(evaluation: EvalSpec, reward: str) -> str:
    # Without its path, a benchmark opens without reading anything.
    return open_benchmark(BenchmarkSettings(name=evaluation.name)).grader if evaluation.kind == "benchmark" else reward
