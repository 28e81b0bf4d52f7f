"""Decides once how a file is read, from its column names and a sample, and then turns each row into a problem."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import TASKS
from curricle_datasets.files import doubts
from curricle_datasets.files.answers import NO_GRADER, Answers, infer_grader, is_users, other_graders
from curricle_datasets.files.cells import cell_text
from curricle_datasets.files.choices import FORMS, Choices, lettered, read_options
from curricle_datasets.files.columns import TRUTH, Finder
from curricle_datasets.files.images import read_picture
from curricle_datasets.files.levels import Scale, read_rating
from curricle_datasets.files.messages import with_thinking
from curricle_datasets.files.option_columns import find_choices
from curricle_datasets.files.prompts import Prompts
from curricle_datasets.files.rows import Row, column_key
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import ALWAYS_GIVEN, Grading
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings

CHECKED_ROWS = 500
"""About how many of a sample's rows are read ahead, to choose the grader and to look for misreadings."""
_PUZZLE_COLUMNS = {"names": "difficulty", "cot_head": "trace", "cot_repeat_steps": "trace", "cot_foot": "trace"}
"""The published Knights and Knaves records give their difficulty as a list of people, and their trace in parts."""


@dataclass(frozen=True)
class ColumnMap:
    """How the rows of one file become problems."""

    path: str
    names: tuple[str, ...]
    """The file's columns, with the fields of objects under dotted keys as well."""
    keys: Mapping[str, str]
    """The column of each field of `Columns` that the file has, but for the options."""
    prompts: Prompts
    answers: Answers
    choices: Choices | None
    scale: Scale | None
    grader: str
    why: str
    grading: Grading
    kept: tuple[str, ...]
    """The columns that each problem carries for its rewards."""
    shown: tuple[str, ...]
    """The columns that each problem carries for `prompt.template`."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def find(
        cls,
        path: str,
        sample: list[Row],
        settings: DatasetSettings | BenchmarkSettings,
        *,
        names: Iterable[str] = (),
        training: Self | None = None,
    ) -> Self:
        """Returns the map of a file. Raises InputError if the settings do not fit its columns or the sample.

        Args:
            names: The file's columns, of which the sample may lack some.
            training: For an evaluation file, the map of the data that it evaluates.
        """
        columns = settings.columns or Columns()
        first_release = isinstance(settings, DatasetSettings) and TASKS.at("file", settings.versions) != "file"
        grader = training.grader if training else settings.grader
        finder = Finder(path, sample, names, columns, optional=("trace", "rating", "completion") if training else ())
        keys = finder.keys(is_users(grader), first_release)
        secrets = [keys[field] for field in ("answer", "trace", "completion") if field in keys]
        wanted = {name: column_key(name) for name in sorted(set(settings.shown) - {"problem"})}
        # Filling `Reply as: {answer}` would give the answer away.
        placed = {n: k for n, k in wanted.items() if k in finder.names and not any(_overlap(k, s) for s in secrets)}
        prompts = Prompts.find(finder, keys, set(placed.values()), grader not in (None, NO_GRADER), first_release)
        if prompts.replies and "trace" not in finder.named:
            keys.pop("trace", None)
        choices = find_choices(finder, keys, columns, grader, training.choices if training else None, first_release)

        checked = sample[:: 1 + len(sample) // CHECKED_ROWS]
        graded = grader != NO_GRADER and bool(grader or "answer" in keys)
        asked = [prompts.read(row, graded=graded, templated=is_users(grader)) for row in checked]
        answers = Answers.find(finder, keys, asked, grader, lists_in_text=not (first_release or is_users(grader)))
        why = "the training data has it" if training else "the settings name it"
        if not grader and choices and choices.form:
            grader, why = "multiple_choice", "the rows have options"
        elif not grader:
            grader, why = infer_grader(sample, asked, answers, first_release)
        grading = Grading.of(grader, settings)
        if not (answers.answer or answers.boxed) and (
            grading.needs_answer or (grader == NO_GRADER and not (prompts.teaches or answers.trace))
        ):
            raise finder.error(
                "answer",
                "has no column named 'answer'; say which holds it. Without answers, name SFT's replies in "
                "dataset.columns.completion, or set dataset.grader to a reward that reads no answer.",
            )
        grading.require([*finder.names, *({"trace"} & keys.keys())], path)
        kept = tuple(name for name in grading.needs if column_key(name) in finder.names and name not in ALWAYS_GIVEN)
        scale = _find_scale(finder, keys, columns, training)
        found = cls(path, finder.names, keys, prompts, answers, choices, scale, grader, why, grading, kept, (*placed,))

        problems = [found._without_image(row) for row in checked]
        warnings = [*doubts.unread_columns(finder, checked, problems, found._used)]
        if not first_release:
            warnings += doubts.poor_fit(path, grader, problems)
        elif not training and found._is_outdated(sample, checked, settings):
            warnings.append(
                "the reading of such rows has been corrected since this folder began. It keeps to the old one, so "
                "that its trials stay the same; run in a new folder for the correction"
            )
        return replace(found, warnings=tuple(warnings))

    def _is_outdated(
        self, sample: list[Row], checked: list[Row], settings: DatasetSettings | BenchmarkSettings
    ) -> bool:
        try:
            today = self.find(self.path, sample, settings.under(None), names=self.names)
        except InputError:
            return True
        return today.grader != self.grader or any(today._without_image(r) != self._without_image(r) for r in checked)

    @property
    def image(self) -> str | None:
        """The column of images, if there is one."""
        return self.keys.get("image")

    @property
    def _used(self) -> dict[str, str]:
        """What each column that is read holds, by its key."""
        prompts = self.prompts
        pairs = [
            (prompts.chat, "messages"),
            *((key, field) for field, key in self.keys.items() if key != prompts.chat),
            (prompts.input, "problem"),
            (prompts.system, "system turn"),
            (prompts.history, "earlier turns"),
            *((key, "options") for key in (self.choices.keys if self.choices else ())),
            *((column_key(name), "template") for name in self.shown),
            *((column_key(name), "reward") for name in self.kept),
        ]
        if "quiz" in self.names or "cot_repeat_steps" in self.names:
            pairs += [("quiz", "problem"), *_PUZZLE_COLUMNS.items()]
        if TRUTH in self.names:
            pairs.append(("ability", "grader"))
        used: dict[str, dict[str, None]] = {}
        for key, role in pairs:
            if key and key in self.names:
                used.setdefault(key, {})[role] = None
        return {key: " and ".join(roles) for key, roles in used.items()}

    def uses(self, name: str) -> bool:
        """Returns whether `problem` reads the column so named in the file, or a part of it."""
        return any(_overlap(column_key(name), key) for key in self._used)

    def problem(self, row: Row) -> Problem:
        """Returns a row's problem. Raises InputError, naming the row, if it cannot be read."""
        problem = self._without_image(row)
        if not self.image:
            return problem
        # This is verl's and LLaVA's mark for the image, which some models would take for a second one.
        messages = tuple((role, turn.replace("<image>", "").strip()) for role, turn in problem.messages)
        text = problem.problem.replace("<image>", "").strip()
        return replace(problem, problem=text, messages=messages, image=read_picture(row, self.image))

    def _without_image(self, row: Row) -> Problem:
        options = read_options(row, self.choices.keys) if self.choices else {}
        listing = self.choices.keys[0] if self.choices and len(self.choices.keys) == 1 else None
        placed = self.choices and any(column_key(name) in self.choices.keys for name in self.shown)
        offered = list(options.values())
        graded = self.grader != NO_GRADER
        problem = self.prompts.read(row, () if placed else offered, graded=graded, templated=is_users(self.grader))
        truth, trace = self.answers.read(row, problem.completion)
        if self.choices and self.answers.answer:
            letters = self.choices.letters(row, options, self.answers.answer)
            truth = letters if len(letters) > 1 else letters[0]
        completion = problem.completion
        if completion is not None and trace and self.answers.trace:
            completion = with_thinking(trace, completion)
        elif completion is None and not graded and self.answers.answer:
            completion = self.answers.as_reply(row, truth if self.choices else None)
        shown = (
            (name, lettered("", offered)[1:] if column_key(name) == listing else cell_text(row, column_key(name)))
            for name in self.shown
        )
        return replace(
            problem,
            answer=self._gold(row, truth),
            trace=trace,
            completion=completion,
            difficulty=self._level(row),
            rating=read_rating(row, self.keys["rating"]) if "rating" in self.keys else None,
            columns={name: row.get(column_key(name)) for name in self.kept},
            shown=tuple(shown),
        )

    def _gold(self, row: Row, truth: object) -> str:
        if truth in (None, []) and self.grading.needs_answer:
            raise self.answers.missing(row)
        try:
            return GRADERS[self.grader].gold(truth)
        except InputError as error:
            inferred = self.why.endswith("integers")
            raise row.error(f"{error}. {other_graders()}" if inferred else error) from None

    def _level(self, row: Row) -> int:
        if self.scale:
            return self.scale.level(row)
        return len(row["names"]) if "quiz" in row and isinstance(row.get("names"), list) else 0

    def doubts(self, row: Row, problem: Problem) -> Iterator[str]:
        """Yields what is doubtful in a row that was read, as phrases that follow a number of rows."""
        keys = [self.keys[field] for field in ("problem", "answer", "trace") if field in self.keys]
        keys += self.choices.keys if self.choices else ()
        return doubts.row_doubts(row, problem, keys, any_counts=self.grading.needs_answer and not is_users(self.grader))

    def reading(
        self, rows: Mapping[int, int], distinct: Mapping[int, int], doubtful: Mapping[str, tuple[int, str]]
    ) -> Reading:
        """Returns the record for the plan.

        Args:
            rows: The number of rows at each level.
            distinct: The number of different problems among them.
            doubtful: For each phrase of `doubts`, how many rows had it, and the place of the first.
        """
        ignored = [name for name in self.names if not self.uses(name)]
        outermost = tuple(name for name in ignored if name.rpartition(".")[0] not in ignored)
        warnings = [
            f"{count:,} {'row' if count == 1 else 'rows'} {phrase} (first: {place.removeprefix(f'{self.path}, ')})"
            for phrase, (count, place) in doubtful.items()
        ]
        notes = [
            self.scale and self.scale.note,
            self.choices and self.choices.form and f"the answer is {FORMS[self.choices.form]}",
            self.prompts.note,
        ]
        return Reading(
            path=self.path,
            shape=self._shape,
            rows=dict(rows),
            distinct=dict(distinct),
            used=self._used,
            ignored=outermost,
            grader=self.grader,
            why=self.why,
            notes=tuple(note for note in notes if isinstance(note, str)),
            warnings=(*self.warnings, *warnings),
        )

    @property
    def _shape(self) -> str:
        if self.choices:
            return "multiple-choice questions"
        if self.prompts.teaches:
            return "conversations" if self.prompts.replies else "prompts and completions"
        given = "answers" if self.answers.answer else "solutions" if self.answers.trace else "no answers"
        return f"{'chat prompts' if self.prompts.chat else 'questions'} with {given}"


def _overlap(a: str, b: str) -> bool:
    """Returns whether two keys are one column, or one is a field within the other."""
    return a == b or a.startswith(f"{b}.") or b.startswith(f"{a}.")


def _find_scale(finder: Finder, keys: Mapping[str, str], columns: Columns, training: ColumnMap | None) -> Scale | None:
    if "difficulty" in keys:
        return Scale.find(keys["difficulty"], finder.sample, columns, training.scale if training else None)
    if not training and (columns.levels or columns.bins):
        raise finder.error(
            "difficulty", f"has none for dataset.columns.{'bins' if columns.bins else 'levels'}; name it."
        )
    return None
