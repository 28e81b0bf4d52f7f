"""The task `file`: a user's own problems."""

from collections import Counter

from curricle_datasets.checks import prefix_errors, refuse_keys, require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Dataset
from curricle_datasets.files.column_map import ColumnMap
from curricle_datasets.files.splits import (
    ByLevel,
    by_level,
    columns_content,
    content,
    held_out,
    shuffled,
    take,
    without_copies,
    wording,
)
from curricle_datasets.files.table import Table, read_table
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings


class FileDataset(Dataset):
    """The rows of a user's file, split so that no evaluated problem is among those of the training levels."""

    def __init__(self, settings: DatasetSettings, ties_in_file_order: bool = False) -> None:
        refuse_keys(settings, "options")
        if settings.path is None:
            raise InputError("dataset.path: the task file needs the path of a CSV, JSON Lines or Parquet file")
        if settings.eval_path and settings.non_default("holdout"):
            raise InputError("dataset.holdout: nothing is held out when dataset.eval_path is set; remove one")
        # The identities hash the parsed rows, so a fix changes only the ids of the files that it affects.
        self._task = {"task": settings.name, "version": 1}
        self.warnings: list[str] = []
        """What the plan should say about these files."""
        self.attachments = {}

        with prefix_errors("dataset.path"):
            table = self._read(settings.path, settings)
        self.grader, self.columns = table.column_map.grader, table.column_map.names
        levels = by_level(shuffled(table.problems, settings.seed, ties_in_file_order))
        train_levels = settings.train_levels or tuple(levels)
        require_levels("train_levels", train_levels, levels, settings.path)

        if settings.eval_path:
            with prefix_errors("dataset.eval_path"):
                asked = self._read(settings.eval_path, settings, table.column_map)
            training, evaluation = levels, by_level(asked.problems)
            require_levels("eval_levels", settings.eval_levels or (), evaluation, settings.eval_path)
            evaluation = self._untrained(evaluation, take(levels, train_levels, None), settings)
        else:
            require_levels("eval_levels", settings.eval_levels or (), levels, settings.path)
            training, evaluation = _split(levels, train_levels, settings.holdout)
        self.eval_levels = settings.eval_levels or tuple(level for level in evaluation if evaluation[level])
        for key, chosen, side in ("train", train_levels, training), ("eval", self.eval_levels, evaluation):
            if bare := [level for level in chosen if not side[level]]:
                raise InputError(
                    f"dataset.{key}_levels: a holdout of {settings.holdout:g} leaves level {bare[0]} of "
                    f"{settings.path} no {key} rows. Add problems, or set dataset.holdout or eval_path."
                )

        self._train = take(training, train_levels, settings.train_size)
        evaluation = {level: without_copies(evaluation[level]) for level in self.eval_levels}
        self._evaluation = take(evaluation, self.eval_levels, settings.eval_size)
        self._contents = content(self._train), content(self._evaluation)
        self.column_hashes = columns_content(self._train), columns_content(self._evaluation)
        self.train_sizes = dict(Counter(problem.difficulty for problem in self._train))
        self.has_traces = all(own.trace is not None or own.completion is not None for own in self._train)
        self.has_ratings = all(problem.rating is not None for problem in self._train)

    def _read(self, path: str, settings: DatasetSettings, training: ColumnMap | None = None) -> Table:
        table = read_table(path, settings, training)
        self.readings += (table.reading,)
        self.has_images |= bool(table.column_map.image)
        self.attachments |= table.attachments
        return table

    def _untrained(self, evaluation: ByLevel, training: list[Problem], settings: DatasetSettings) -> ByLevel:
        """Returns the rows of `eval_path` without those that are trained on, unless that would leave none."""
        seen, requested = set(map(wording, training)), settings.eval_levels or tuple(evaluation)
        kept = {level: [p for p in evaluation[level] if wording(p) not in seen] for level in requested}
        before, after = (len(take(levels, requested, None)) for levels in (evaluation, kept))
        if not after:
            self.warnings.append(
                "dataset.eval_path: every problem in it is trained on, so its accuracy says nothing about new "
                "problems. Remove dataset.eval_path to hold some out"
            )
            return evaluation
        if emptied := [level for level in settings.eval_levels or () if not kept[level]]:
            raise InputError(
                f"dataset.eval_levels: every problem of level {emptied[0]} in dataset.eval_path is trained on. "
                "Leave that level out, or give it other problems"
            )
        if after < before:
            self.warnings.append(
                f"dataset.eval_path: {before - after:,} of its {before:,} rows are trained on, so are not evaluated"
            )
        return kept

    def train_identity(self) -> object:
        return {**self._task, "grader": self.grader, "train": self._contents[0]}

    def eval_identity(self) -> object:
        return {**self._task, "grader": self.grader, "eval": self._contents[1]}

    def train(self) -> list[Problem]:
        return list(self._train)

    def evaluation(self) -> list[Problem]:
        return list(self._evaluation)


def _split(levels: ByLevel, train_levels: tuple[int, ...], fraction: float) -> tuple[ByLevel, ByLevel]:
    """Returns the training rows and the evaluation rows, by level. No wording is in both."""
    held = held_out(levels, fraction)
    training = {level: [p for p in levels[level] if wording(p) not in held] for level in train_levels}
    seen = {wording(problem) for problems in training.values() for problem in problems}
    # Held-out rows go first, so that a capped level asks the same questions whether or not it is trained on.
    evaluation = {
        level: sorted((p for p in problems if wording(p) not in seen), key=lambda p: wording(p) not in held)
        for level, problems in levels.items()
    }
    return training, evaluation
