"""What a plan says about its data: problems that are both trained on and evaluated, and outdated graders."""

from collections.abc import Iterable, Iterator

from curricle_datasets.catalog import open_benchmark
from curricle_datasets.file import FileDataset
from curricle_datasets.grader import GRADERS
from curricle_datasets.selection import wording
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.effective import is_rl
from curricle_trainers.eval_specs import Evaluation
from curricle_trainers.recipe import Recipe
from curricle_trainers.sources import Sources, read_problems


def data_warnings(recipes: Iterable[Recipe], sources: Sources) -> list[str]:
    """Returns each warning about these trials' data once."""
    alike = {(own.content, *(evaluation.key for evaluation in own.evaluations)): own for own in recipes}
    found = (text for own in alike.values() for text in (*_overlaps(own, sources), *_outdated(own, sources)))
    return list(dict.fromkeys(found))


def _overlaps(recipe: Recipe, sources: Sources) -> Iterator[str]:
    """Only local files are compared, since a plan needs no network."""
    if not recipe.dataset.path:
        return
    stages = [sources.dataset(own.config.dataset).dataset for own in (recipe, recipe.warm) if own]
    for evaluation in recipe.evaluations:
        source = evaluation.source
        if isinstance(source, DatasetSettings):
            written = recipe.config.dataset.model_copy(update={"train_levels": source.train_levels})
            if isinstance(dataset := sources.dataset(written).dataset, FileDataset):
                yield from dataset.warnings
        elif source.path and recipe.schedule.steps:
            trained = {wording(problem) for stage in stages for problem in stage.train()}
            problems = read_problems(source, "eval")[1]
            if shared := sum(wording(problem) in trained for problem in problems):
                yield (
                    f"eval.benchmarks: {shared:,} of the {len(problems):,} problems of {source.name} are in "
                    f"{recipe.config.dataset.path} too, so its score counts problems that were trained on"
                )


def _outdated(recipe: Recipe, sources: Sources) -> Iterator[str]:
    """A folder keeps to the graders that it began with."""
    reward = sources.dataset(recipe.config.dataset).dataset.grader
    if is_rl(recipe.config) and GRADERS.at(reward, sources.training_versions) != reward:
        yield (
            f"the grader {reward} has been corrected since this folder began. Training here keeps to the old one, "
            "so that its trials stay the same; run in a new folder to train with the correction"
        )
    for grader in (_grader(evaluation, reward) for evaluation in recipe.evaluations):
        if GRADERS.at(grader, sources.evaluation_versions) != grader:
            yield f"this folder's evaluations use an old version of the grader {grader}; `curricle regrade` renews them"


def _grader(evaluation: Evaluation, reward: str) -> str:
    # Without its path, a benchmark opens without reading anything.
    return open_benchmark(BenchmarkSettings(name=evaluation.name)).grader if evaluation.kind == "benchmark" else reward
