"""Problems with their prompts as tokens, after the length filter. A warm worker keeps the latest sets."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from curricle_datasets.files.stored import StoredProblems, levels_of
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading, SourcedProblem, grader_for
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings, LengthFilter, spell_path
from curricle_trainers.data.on_demand import for_each, passing
from curricle_trainers.data.prompts import PromptRenderer, load_tokenizer, turns
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.sources import Split, read_graded
from curricle_trainers.trial.templates import is_corrected

log = logging.getLogger(__name__)

MAX_CACHED_SETS = 16


@dataclass
class ProblemSet:
    """A split's problems, with their prompts as one model's tokens."""

    problems: Sequence[Problem]
    prompts: Sequence[Tokens]
    grading: Grading
    renderer: PromptRenderer
    source: str
    """The setting that names these problems, for messages."""
    dropped: dict[int, int]
    """How many problems the length filter took from each level."""

    @property
    def grader(self) -> str:
        """The name of the grader, which sets the range of the rewards."""
        return self.grading.grader

    @cached_property
    def reward_names(self) -> str:
        """The names of all the rewards of these problems, for messages."""
        mixed = () if isinstance(self.problems, StoredProblems) else self.problems
        gradings = [own.grading for own in mixed if isinstance(own, SourcedProblem)] or [self.grading]
        return " or ".join(dict.fromkeys(grading.names for grading in gradings))

    @cached_property
    def targets(self) -> Sequence[Tokens]:
        """The tokens that SFT teaches for each problem. Raises InputError if one overflows the model's context."""
        return for_each(self.problems, self._targets)

    def _targets(self, problems: Sequence[Problem]) -> list[Tokens]:
        prompts = self.prompts if problems is self.problems else self.renderer.prompts(problems, self.source)
        targets = self.renderer.targets(problems)
        for problem, prompt, target in zip(problems, prompts, targets, strict=True):
            if len(prompt) + len(target) > self.renderer.context:
                raise self.renderer.too_long(self.source, problem, len(prompt) + len(target))
        return targets


_cache: dict[tuple[object, ...], ProblemSet] = {}


def load_problems(
    source: DatasetSettings | BenchmarkSettings, split: Split, prompt: PromptConfig, runtime: Runtime
) -> ProblemSet:
    """Returns a split's problems, filtered and tokenized for the runtime's model. The latest sets are cached."""
    key = (
        source.model_dump_json(),
        repr(source.versions),
        source.shown,
        split,
        prompt.model_dump_json(),
        runtime.model,
        runtime.revision,
    )
    _cache[key] = _cache.pop(key) if key in _cache else _load(source, split, prompt, runtime)
    if len(_cache) > MAX_CACHED_SETS:
        del _cache[next(iter(_cache))]
    return _cache[key]


def forget_problems() -> None:
    """Empties the cache of problem sets. Call it when plugins change, and with them what a name means."""
    _cache.clear()


def _load(
    source: DatasetSettings | BenchmarkSettings, split: Split, prompt: PromptConfig, runtime: Runtime
) -> ProblemSet:
    dropped: dict[int, int] = {}
    grading, problems = read_graded(source, split)
    grader = grading.grader
    if isinstance(source, BenchmarkSettings):
        name = f"eval.benchmarks ({source.name})"
    else:
        name = f"dataset.{'eval' if split == 'eval' else 'train'}_levels ({spell_path(source.path) or source.name})"
        if source.filter.tokenizer and (split == "train" or source.filter.eval):
            problems, dropped = length_filter(problems, grader, source.filter)
            log.info("%s: the length filter dropped, by level: %s", name, dropped)
    renderer = PromptRenderer(runtime.model, runtime.revision, prompt, GRADERS[grader], is_corrected(source.versions))
    if not isinstance(problems, StoredProblems):  # those have no images
        problems = [renderer.in_model_coordinates(problem) for problem in problems]
    if isinstance(source, DatasetSettings) and source.max_prompt_tokens and split == "train":
        problems, too_long = _short_prompts(problems, renderer, runtime, source.max_prompt_tokens)
        dropped = {level: dropped.get(level, 0) + too_long.get(level, 0) for level in sorted(dropped | too_long)}
        log.info("%s: dataset.max_prompt_tokens dropped, by level: %s", name, too_long)
    prompts = for_each(problems, lambda batch: renderer.prompts(batch, name))
    return ProblemSet(problems, prompts, grading, renderer, name, dropped)


def _short_prompts(
    problems: Sequence[Problem], renderer: PromptRenderer, runtime: Runtime, limit: int
) -> tuple[Sequence[Problem], dict[int, int]]:
    """Returns the problems whose prompt, as this model reads its text, fits, and the number dropped at each level."""
    tokenizer = load_tokenizer(runtime.model, runtime.revision)

    def fit(batch: list[Problem]) -> list[bool]:
        prompts = tokenizer([renderer.text(p) for p in batch], add_special_tokens=False, verbose=False)["input_ids"]
        return [len(prompt) <= limit for prompt in prompts]

    kept = passing(problems, fit)
    return kept, _dropped(problems, kept)


def _dropped(problems: Sequence[Problem], kept: Sequence[Problem]) -> dict[int, int]:
    before, after = (Counter(levels_of(part)) for part in (problems, kept))
    return {level: before[level] - after[level] for level in sorted(before)}


def length_filter(
    problems: Sequence[Problem], grader_name: str, limits: LengthFilter
) -> tuple[Sequence[Problem], dict[int, int]]:
    """Returns the problems that fit the limits, and the number dropped at each level.

    It measures the task's plain prompt and trace, so that every model and algorithm keeps the same problems.
    """
    tokenizer = load_tokenizer(limits.tokenizer)
    grader = GRADERS[grader_name]

    def lengths(texts: list[str]) -> list[int]:
        return [len(tokens) for tokens in tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]]

    def plain(problem: Problem) -> str:
        messages, _ = turns(problem, grader, PromptConfig())
        return "\n".join(turn["content"] for turn in messages) + problem.stated.removeprefix(problem.problem)

    def fit(batch: list[Problem]) -> list[bool]:
        asked = lengths([plain(problem) for problem in batch])
        answered = lengths([p.completion or (grader_for(p, grader).sft_target(p) if p.trace else "") for p in batch])
        return [
            prompt <= limits.max_prompt_tokens and prompt + target <= limits.max_total_tokens
            for prompt, target in zip(asked, answered, strict=True)
        ]

    kept = passing(problems, fit)
    return kept, _dropped(problems, kept)
