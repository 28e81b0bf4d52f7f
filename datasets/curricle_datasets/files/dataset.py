"""The task `file`: a user's own problems."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curricle_datasets.checks import prefix_errors, refuse_keys, require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Dataset
from curricle_datasets.files import selection
from curricle_datasets.files.selection import Levels, by_level, take
from curricle_datasets.files.stored import Index
from curricle_datasets.files.table import Table, read_table
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings

CHOOSING = {"seed", "holdout", "train_levels", "eval_levels", "train_size", "eval_size"}
"""The settings that choose among the rows."""
MANY_EVALUATED = 20_000
"""The size of an evaluation set that nobody is likely to have meant."""


@dataclass(frozen=True)
class _Choice:
    """The entries that train and those that evaluate, with their hashes."""

    train: Index
    evaluation: Index
    eval_levels: tuple[int, ...]
    contents: tuple[str, str]
    column_hashes: tuple[str | None, str | None]
    warnings: list[str]


class FileDataset(Dataset):
    """The rows of a user's data, split so that no evaluated problem is among those of the training levels."""

    def __init__(self, settings: DatasetSettings, ties_in_file_order: bool = False) -> None:
        refuse_keys(settings, "options")
        if settings.path is None:
            raise InputError("dataset.path: the task file needs a file, a folder, a glob or a hub id")
        if settings.eval_path and settings.non_default("holdout"):
            raise InputError("dataset.holdout: nothing is held out when dataset.eval_path is set; remove one")
        # The identities hash the parsed rows, so a fix changes only the ids of the files that it affects.
        self._task = {"task": settings.name, "version": 1}
        with prefix_errors("dataset.path"):
            table = read_table(settings.path, settings)
        with prefix_errors("dataset.eval_path"):
            asked = read_table(settings.eval_path, settings, table) if settings.eval_path else None
        self._tables = table, asked or table
        self._choice = choice = table.remembered(
            lambda: _choose(table, asked, settings, ties_in_file_order),
            settings.model_dump(include=CHOOSING),
            ties_in_file_order,
            asked and asked.version,
        )

        self.grader, self.columns = table.column_map.grader, table.column_map.names
        self.readings = (table.reading, asked.reading) if asked else (table.reading,)
        self.has_images = any(own.column_map.image for own in self._tables)
        self.attachments = table.attachments | self._tables[1].attachments
        self.warnings = choice.warnings
        """What the plan should say about its evaluation set."""
        self.eval_levels, self.column_hashes = choice.eval_levels, choice.column_hashes
        levels, counts = np.unique(choice.train["level"], return_counts=True)
        self.train_sizes = dict(zip(levels.tolist(), counts.tolist(), strict=True))
        self.has_traces, self.has_ratings = bool(choice.train["traced"].all()), bool(choice.train["rated"].all())

    def train_identity(self) -> object:
        return {**self._task, "grader": self.grader, "train": self._choice.contents[0]}

    def eval_identity(self) -> object:
        return {**self._task, "grader": self.grader, "eval": self._choice.contents[1]}

    def train(self) -> Sequence[Problem]:
        return self._tables[0].select(self._choice.train)

    def evaluation(self) -> Sequence[Problem]:
        return self._tables[1].select(self._choice.evaluation)


def _choose(table: Table, asked: Table | None, settings: DatasetSettings, ties_in_file_order: bool) -> _Choice:
    path, warnings = table.reading.path, list[str]()
    levels = by_level(selection.shuffled(table, settings.seed, ties_in_file_order))
    train_levels = settings.train_levels or tuple(levels)
    require_levels("train_levels", train_levels, levels, path)
    if asked:
        training, evaluation = levels, by_level(asked.index())
        require_levels("eval_levels", settings.eval_levels or (), evaluation, asked.reading.path)
        evaluation, warnings = _untrained(evaluation, take(levels, train_levels, None), settings)
    else:
        require_levels("eval_levels", settings.eval_levels or (), levels, path)
        training, evaluation = selection.split(levels, train_levels, settings.holdout)
    eval_levels = settings.eval_levels or tuple(level for level in evaluation if len(evaluation[level]))
    for key, chosen, side in ("train", train_levels, training), ("eval", eval_levels, evaluation):
        if bare := [level for level in chosen if not len(side[level])]:
            raise InputError(
                f"dataset.{key}_levels: a holdout of {settings.holdout:g} leaves level {bare[0]} of "
                f"{path} no {key} rows. Add problems, or set dataset.holdout or eval_path."
            )

    train = take(training, train_levels, settings.train_size)
    evaluation = {level: selection.without_copies(evaluation[level]) for level in eval_levels}
    evaluated = take(evaluation, eval_levels, settings.eval_size)
    if len(evaluated) > MANY_EVALUATED and not settings.eval_size:
        warnings.append(f"each evaluation asks {len(evaluated):,} problems. To ask fewer, set dataset.eval_size")
    contents = selection.content(train), selection.content(evaluated)
    columns = selection.columns_content(train), selection.columns_content(evaluated)
    return _Choice(train, evaluated, eval_levels, contents, columns, warnings)


def _untrained(evaluation: Levels, training: Index, settings: DatasetSettings) -> tuple[Levels, list[str]]:
    """Returns the rows of `eval_path` without those that are trained on, unless that leaves none, and any warning."""
    requested = settings.eval_levels or tuple(evaluation)
    kept = {level: selection.without(evaluation[level], training["wording"]) for level in requested}
    before, after = (sum(len(levels[level]) for level in requested) for levels in (evaluation, kept))
    if not after:
        return evaluation, [
            "dataset.eval_path: every problem in it is trained on, so its accuracy says nothing about new "
            "problems. Remove dataset.eval_path to hold some out"
        ]
    if emptied := [level for level in settings.eval_levels or () if not len(kept[level])]:
        raise InputError(
            f"dataset.eval_levels: every problem of level {emptied[0]} in dataset.eval_path is trained on. "
            "Leave that level out, or give it other problems"
        )
    warning = f"dataset.eval_path: {before - after:,} of its {before:,} rows are trained on, so are not evaluated"
    return kept, [warning] if after < before else []
