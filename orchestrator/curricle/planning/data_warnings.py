"""What a plan says about its data: problems that are both trained on and evaluated, and outdated graders."""

from collections.abc import Iterable, Iterator

from curricle_datasets.files.dataset import FileDataset
from curricle_datasets.files.splits import wording
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import ALWAYS_GIVEN, PROBLEM_FIELDS
from curricle_datasets.graders.reward import Reward
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.trial.normalize import is_rl
from curricle_trainers.trial.sources import Sources, read_problems
from curricle_trainers.trial.spec import TrialSpec


def data_warnings(specs: Iterable[TrialSpec], sources: Sources) -> list[str]:
    """Returns each warning about these trials' data once."""
    alike = {(own.content, *(evaluation.key for evaluation in own.evaluations)): own for own in specs}
    found = (
        text for own in alike.values() for check in (_overlaps, _outdated, _unfilled) for text in check(own, sources)
    )
    return list(dict.fromkeys(found))


def _overlaps(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """Data on the hub is not compared, since a plan needs no network, nor are two generated tasks."""
    stages = [sources.dataset(own.config.dataset).dataset for own in (spec, spec.warm) if own]
    if stages[0].hub:
        return
    for evaluation in spec.evaluations:
        source = evaluation.source
        if isinstance(source, DatasetSettings):
            written = spec.config.dataset.model_copy(update={"train_levels": source.train_levels})
            if isinstance(dataset := sources.dataset(written).dataset, FileDataset):
                yield from dataset.warnings
        elif spec.schedule.steps and _comparable(spec, source):
            trained = {wording(problem) for stage in stages for problem in stage.train()}
            problems = read_problems(source, "eval")[1]
            if shared := sum(wording(problem) in trained for problem in problems):
                yield (
                    f"eval.benchmarks: {shared:,} of the {len(problems):,} problems of {source.name} are in "
                    f"{spec.config.dataset.path or spec.dataset.name} too, so its score counts problems that were "
                    "trained on"
                )


def _comparable(spec: TrialSpec, source: BenchmarkSettings) -> bool:
    if source.is_published:
        return bool(source.path and spec.dataset.path)
    return bool(source.path or spec.dataset.path)


def _outdated(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A folder keeps to the graders that it began with."""
    reward = sources.dataset(spec.config.dataset).dataset.grader
    if is_rl(spec.config) and GRADERS.at(reward, sources.training_versions) != reward:
        yield (
            f"the grader {reward} has been corrected since this folder began. Training here keeps to the old one, "
            "so that its trials stay the same; run in a new folder to train with the correction"
        )
    benchmarks = [sources.benchmark(settings).grader for settings in spec.config.eval.benchmarks]
    for grader in [reward, *benchmarks] if len(spec.evaluations) > len(benchmarks) else benchmarks:
        if GRADERS.at(grader, sources.evaluation_versions) != grader:
            yield f"this folder's evaluations use an old version of the grader {grader}; `curricle regrade` renews them"


def _unfilled(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A parameter with a default is an option, even where a column has its name."""
    data = sources.dataset(spec.config.dataset)
    given = {*ALWAYS_GIVEN, *PROBLEM_FIELDS, *data.dataset.columns} - spec.config.dataset.grader_options.keys()
    for term in data.grading.terms:
        reward = GRADERS[term.grader].grade
        for name in reward.parameters if isinstance(reward, Reward) else ():
            if name in given and name not in term.needs:
                yield f"the reward {term.grader} keeps its default for {name}. Remove the default to get each row's own"
