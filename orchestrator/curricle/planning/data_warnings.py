"""What a plan says about its data: problems that are trained on and evaluated, doubtful prompts and grading."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.section import spell_levels
from curricle_datasets.files.dataset import FileDataset
from curricle_datasets.files.doubts import control_character
from curricle_datasets.files.stored import count_shared
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import ALWAYS_GIVEN, PROBLEM_FIELDS
from curricle_datasets.graders.reward import CALL, Reward
from curricle_datasets.settings import MIXTURE, BenchmarkSettings, DatasetSettings, spell_path
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.curricula.weighted import WeightedSampler
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.normalize import is_rl, trains
from curricle_trainers.trial.sources import OpenDataset, Sources, read_problems
from curricle_trainers.trial.spec import TrialSpec

MAX_COMPARED = 50_000
"""The most training rows whose text is read to compare it."""


def data_warnings(specs: Collection[TrialSpec], sources: Sources) -> list[str]:
    """Returns each warning about these trials' data once."""
    alike = {(own.content, *(evaluation.key for evaluation in own.evaluations)): own for own in specs}
    checks = (
        _left_out,
        _unevaluated,
        _overlaps,
        _same_questions,
        _unshown_options,
        _outdated,
        _unfilled,
        _unequal_ranges,
    )
    found = [text for own in alike.values() for check in checks for text in check(own, sources)]
    found += [text for prompt in {repr(own.prompt): own.prompt for own in specs}.values() for text in _mangled(prompt)]
    return list(dict.fromkeys([*found, *_one_level(specs, sources)]))


def check_graders(specs: Iterable[TrialSpec], sources: Sources) -> None:
    """Raises InputError if a trial would run RL on data that has no grader."""
    for config in (spec.config for spec in specs if is_rl(spec.config)):
        if any(not GRADERS[own.dataset.grader].grades for own in sources.trained(config.dataset)):
            raise InputError(
                f"dataset.grader: {config.algorithm.name} needs graded answers, and this data has the grader none. "
                "Name the answers in dataset.columns.answer, or set dataset.grader to one that suits them or to a "
                "reward of your own"
            )


def _one_level(specs: Iterable[TrialSpec], sources: Sources) -> Iterator[str]:
    """Curricula that rank single problems, as AdaRFT does, need no levels."""
    by_data: dict[int, list[TrialSpec]] = {}
    for spec in specs:
        sampler = CURRICULA[spec.config.curriculum.name].sampler
        if trains(spec.config) and isinstance(sampler, type) and issubclass(sampler, WeightedSampler):
            by_data.setdefault(id(sources.dataset(spec.config.dataset)), []).append(spec)
    for group in by_data.values():
        names = list(dict.fromkeys(spec.config.curriculum.name for spec in group))
        dataset = sources.dataset(group[0].config.dataset).dataset
        if len(dataset.train_sizes) > 1 or len(names) == 1:
            continue
        remedy = "Train on more levels"
        if dataset.readings and len(dataset.readings[0].rows) == 1:
            ratings = [name for name, role in dataset.readings[0].used.items() if "rating" in role]
            remedy = "Name a column of levels in dataset.columns.difficulty"
            remedy += f"; {ratings[0]} is read as a rating from 0 to 100" if ratings else ""
        yield f"the training data has one level, so the curricula {', '.join(names)} draw the same problems. {remedy}"


def _unevaluated(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A level with one distinct problem keeps it for training."""
    settings, bare = spec.config.dataset, []
    for part in settings.parts().values() or [settings]:
        dataset = sources.dataset(part).dataset
        if dataset.readings and part.holdout and not (part.eval_path or part.eval_levels):
            bare += [level for level in dataset.train_sizes if level not in dataset.eval_levels]
    if not spec.evaluations:
        cause = "no level has two distinct problems, so none is held out" if bare else "nothing is held out"
        yield (
            f"the evaluation set is empty, and there will be no results: {cause}. "
            + ("Check which columns make up the prompt, or set" if bare else "Set dataset.holdout,")
            + " dataset.eval_path or eval.benchmarks"
        )
    elif bare:
        yield (
            f"the evaluation set is empty at level {spell_levels(sorted(set(bare)))}, which has too few distinct "
            "problems to hold one out"
        )


def _mangled(prompt: PromptConfig) -> Iterator[str]:
    """YAML reads a backslash between double quotes as an escape."""
    for key, text in prompt.non_default("system", "template", "prefill").items():
        if phrase := control_character(text):
            yield f"prompt.{key} has {phrase}. In YAML, single quotes keep a backslash as it is"


def _left_out(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """Yields what files say of the rows of their `eval_path` that are trained on."""
    written = spec.config.dataset
    evaluated = [own.source for own in spec.evaluations if isinstance(own.source, DatasetSettings)]
    if written.path and evaluated:
        written = written.model_copy(update={"train_levels": evaluated[0].train_levels})
    for part in written.parts().values() or [written]:
        if evaluated and isinstance(dataset := sources.dataset(part).dataset, FileDataset):
            yield from dataset.warnings


def _overlaps(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """Data on the hub is not compared, since a plan needs no network, nor are two generated tasks."""
    stages = [own.config.dataset for own in (spec, spec.warm) if own]
    for evaluation in (own for own in spec.evaluations if own.kind == "benchmark" and spec.schedule.steps):
        source = evaluation.source
        datasets = [own for stage in stages for own in sources.trained(stage) if _comparable(own, source)]
        if not datasets:
            continue
        problems = read_problems(source, "eval")[1]
        if shared := count_shared(problems, [own.dataset.train() for own in datasets]):
            yield (
                f"eval.benchmarks: {shared:,} of the {len(problems):,} problems of {evaluation.name} are in "
                f"{spell_path(spec.config.dataset.path) or spec.dataset.name} too, so its score counts problems "
                "that were trained on"
            )


def _same_questions(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A column that the template shows makes another problem of a question, which the checks above let through."""
    parts = sources.trained(spec.config.dataset) if spec.schedule.steps and spec.config.dataset.shown else ()
    trained = [problem for part in parts if part.dataset.readings for problem in part.dataset.train()[:MAX_COMPARED]]
    questions, stated = {own.problem for own in trained}, {own.stated for own in trained}
    # One question for many rows, such as "Which is right?", says nothing about any of them.
    for evaluation in spec.evaluations if 2 * len(questions) > len(stated) else ():
        problems = read_problems(evaluation.source, "eval")[1] if evaluation.source.path else ()
        if count := sum(own.problem in questions and own.stated not in stated for own in problems):
            yield (
                f"prompt.template: {count:,} of the {len(problems):,} problems of {evaluation.name} ask a question "
                f"that is trained on, and differ only in {', '.join(spec.config.dataset.shown)}"
            )


def halving_warnings(specs: Mapping[str, TrialSpec], validations: Mapping[str, EvalSpec]) -> list[str]:
    """Returns a warning for each result whose problems also choose the trials that go on."""
    pairs = {
        (own.key, result.key): (own, result)
        for id, own in validations.items()
        for result in specs[id].evaluations
        if own.source.path and result.source.path
    }
    found = []
    for own, result in pairs.values():
        ranking = read_problems(own.source, own.split)[1]
        if shared := count_shared(ranking, [read_problems(result.source, result.split)[1]]):
            found.append(
                f"halving.path: {shared:,} of its {len(ranking):,} problems are in the evaluation {result.name} too, "
                "so the trials that go on will look better there than they are. Name a file or split of other problems"
            )
    return list(dict.fromkeys(found))


def _unshown_options(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A letter is no answer to a question whose options are in columns that nothing reads."""
    for data in sources.trained(spec.config.dataset):
        for reading in data.dataset.readings[:1]:
            lettered = [name for name in reading.ignored if re.search(r"(^|[\W_])[a-j]\W?$", name, re.IGNORECASE)]
            if lettered[1:] and all(re.fullmatch("[A-Ja-j]", own.answer) for own in data.dataset.train()[:20]):
                yield (
                    f"{reading.path}: the answers are letters, and the model is not shown {', '.join(lettered)}. "
                    "If those are the options, list them in dataset.columns.options"
                )


def _comparable(trained: OpenDataset, source: BenchmarkSettings | DatasetSettings) -> bool:
    if isinstance(source, BenchmarkSettings) and source.is_published:
        return bool(source.path and trained.settings.path)
    return bool(source.path or trained.settings.path) and not trained.dataset.hub


def _outdated(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A folder keeps to the graders that it began with."""
    rewards = [own.dataset.grader for own in sources.trained(spec.config.dataset)]
    for reward in rewards if is_rl(spec.config) else ():
        if GRADERS.at(reward, sources.training_versions) != reward:
            yield (
                f"the grader {reward} has been corrected since this folder began. Training here keeps to the old one, "
                "so that its trials stay the same; run in a new folder to train with the correction"
            )
    graders = rewards if any(isinstance(own.source, DatasetSettings) for own in spec.evaluations) else []
    graders += [sources.benchmark(own).grader for own in spec.config.eval.benchmarks if own.task != MIXTURE]
    for grader in graders:
        if GRADERS.at(grader, sources.evaluation_versions) != grader:
            yield f"this folder's evaluations use an old version of the grader {grader}; `curricle regrade` renews them"


def _unfilled(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A parameter with a default is an option, even where a column has its name."""
    for data in sources.trained(spec.config.dataset):
        given = {*ALWAYS_GIVEN, *PROBLEM_FIELDS, *data.dataset.columns} - data.settings.grader_options.keys()
        for term in data.grading.terms:
            reward = GRADERS[term.grader].grade
            for name in reward.foreign if isinstance(reward, Reward) else ():
                yield f"the reward {term.grader} does not get {name} where it names it. {CALL}"
            for name in reward.parameters if isinstance(reward, Reward) else ():
                if name in given and name not in term.needs:
                    yield f"the reward {term.grader} keeps its default for {name}. Remove the default to get each row's"


def _unequal_ranges(spec: TrialSpec, sources: Sources) -> Iterator[str]:
    """A mixture's rewards are not rescaled."""
    graders = [own.dataset.grader for own in sources.trained(spec.config.dataset)]
    ranges = {grader: tuple(GRADERS[grader].reward_range) for grader in graders}
    if is_rl(spec.config) and len(set(ranges.values())) > 1:
        listed = ", ".join(f"{grader} {low:g} to {high:g}" for grader, (low, high) in ranges.items())
        yield (
            f"dataset.sources: their rewards have different ranges ({listed}). Unless advantages are normalised by "
            "group, as GRPO's are, a wider one weighs more. AdaRFT and algorithm.fail_truncated use the first"
        )
