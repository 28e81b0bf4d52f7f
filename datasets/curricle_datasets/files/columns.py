"""Finds which columns of a user's file hold what, by the settings or by their usual names."""

from collections.abc import Collection, Iterable

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.files.images import IMAGE_NAMES
from curricle_datasets.files.levels import usual_words
from curricle_datasets.files.messages import holds_messages
from curricle_datasets.files.rows import Row, column_key
from curricle_datasets.graders.grading import ALWAYS_GIVEN, Grading

TRUTH = "reward_model.ground_truth"
"""The column in which verl's schema keeps the answer, or an object that holds it."""
NONE = "none"
"""What a setting says to read no column."""

CONVERSATIONS = ("messages", "conversations", "conversation")
FIRST_ANSWERS = (TRUTH, f"{TRUTH}.target", f"{TRUTH}.solution_text_format", "answer", "solution_text_format")
"""The names of answers in the first release. A file that has one keeps its ids, so gets no completion unasked."""
LATER_ANSWERS = (
    *("ground_truth", "answers", "golden_answers", "final_answer", "expected_answer", "correct_answer"),
    *("answerkey", "answer_idx", "answer_index", "target", "label"),
)
USUAL_NAMES = {
    "problem": ("problem", "question", "quiz", f"{TRUTH}.question", "prompt", *CONVERSATIONS, "instruction", "query"),
    "answer": (*FIRST_ANSWERS, *LATER_ANSWERS),
    "completion": ("completion", "response", "output"),
    "options": ("choices", "options"),
    "trace": ("trace", "reasoning_trace", "reasoning", "solution", f"{TRUTH}.solution"),
    "difficulty": ("difficulty", "level", "extra_info.level"),
    "rating": ("rating", "extra_info.difficulty"),
    "image": IMAGE_NAMES,
}
"""For each field of `Columns` that names a column, the names under which it is looked for, best first."""
SYSTEM_NAMES = ("system", "system_prompt")
INPUT_NAMES = ("input", "context")
"""What an `instruction` applies to, as in Alpaca and Dolly."""


def header_names(columns: Columns) -> set[str]:
    """Returns every column name that may be used, by which a file's header is recognised."""
    return {key for keys in _named(columns).values() for key in keys}.union(*USUAL_NAMES.values())


def column_names(rows: list[Row]) -> list[str]:
    """Returns the columns that any of the rows has."""
    return list(dict.fromkeys(key for row in rows for key in row))


def named_columns(grading: Grading, rows: list[Row]) -> list[str]:
    """Returns the columns of these rows that the rewards name."""
    present = column_names(rows)
    return [name for name in grading.needs if column_key(name) in present and name not in ALWAYS_GIVEN]


def _named(columns: Columns) -> dict[str, tuple[str, ...]]:
    given = columns.non_default(*USUAL_NAMES)
    return {field: tuple(map(column_key, [own] if isinstance(own, str) else own)) for field, own in given.items()}


class Finder:
    """Looks through a sample of a file for the column of each field."""

    def __init__(
        self, path: str, sample: list[Row], names: Iterable[str], columns: Columns, optional: Collection[str]
    ) -> None:
        """Raises InputError if the file lacks a column that the settings name, unless its field is `optional`."""
        self.path, self.sample, self._present = path, sample, column_names(sample)
        self.names = tuple(dict.fromkeys([*self._present, *map(column_key, names)]))
        self._nested = {key for row in sample for key, value in row.items() if isinstance(value, list | dict)}
        self.named = _named(columns)
        # A completion may be the answer too, for SFT on the bare answer.
        self._taken = {key for field, keys in self.named.items() for key in keys if field != "completion"}
        for field, keys in self.named.items():
            missing = [key for key in keys if key not in self.names]
            if missing and field not in optional and (keys != (NONE,) or field == "problem"):
                raise self.error(field, f"has no {missing[0]!r}. {suggest(missing[0], self.names)}".strip())

    def error(self, field: str, cause: str) -> InputError:
        """Returns an InputError about a field's setting, which lists the file's columns."""
        listing = ", ".join(key[:40] for key in self.names[:30])
        return InputError(f"dataset.columns.{field}: {self.path} {cause} Its columns: {listing}")

    def free(self, names: Iterable[str]) -> list[str]:
        """Returns those of these columns that the sample has, and that no setting names."""
        return [key for key in names if key in self._present and key not in self._taken]

    def filled(self, names: Iterable[str]) -> list[str]:
        """Returns those of these columns that have a value in some row, and that no setting names."""
        return [key for key in self.free(names) if any(row.get(key) not in (None, "", []) for row in self.sample)]

    def chats(self, key: str) -> bool:
        """Returns whether a column holds chat messages."""
        return any(holds_messages(row.get(key)) for row in self.sample)

    def flat(self, names: Iterable[str]) -> list[str]:
        """Returns those of these columns that hold no lists or objects, and that no setting names."""
        return [key for key in self.free(names) if key not in self._nested]

    def _pick(self, field: str, usual: Iterable[str]) -> str | None:
        found = [key for key in self.named[field] if key in self.names] if field in self.named else usual
        return next(iter(found), None)

    def keys(self, whole_objects: bool, first_release: bool) -> dict[str, str]:
        """Returns the column of each field that the file has, but for the options.

        `whole_objects` says that the grader is a user's, which gets any answer as it is.
        """
        completions = self.filled(USUAL_NAMES["completion"])
        answer = self._pick("answer", self._answers(whole_objects, first_release, bool(completions)))
        problem = self._problem(bare=not (answer or completions or "completion" in self.named))
        as_released = bool(answer) and (answer in FIRST_ANSWERS or "answer" in self.named)
        completion = self._pick("completion", () if as_released or problem in CONVERSATIONS else completions)
        scores = self.flat(USUAL_NAMES["rating"])
        in_words = [key for key in scores if usual_words(self.sample, key)]
        found = {
            "problem": problem,
            "answer": answer,
            "completion": completion,
            "trace": self._pick("trace", () if completion else self.flat(USUAL_NAMES["trace"])),
            "difficulty": self._pick("difficulty", [*self.flat(USUAL_NAMES["difficulty"]), *in_words]),
            "rating": self._pick("rating", [key for key in scores if key not in in_words]),
            "image": self._pick("image", self.filled(IMAGE_NAMES)),
        }
        return {field: key for field, key in found.items() if key}

    def _problem(self, bare: bool) -> str:
        """With nothing else to teach or grade, a whole conversation is worth more than its first turn."""
        usual = USUAL_NAMES["problem"]
        found = [key for key in usual if self.flat([key]) or (key in ("prompt", *CONVERSATIONS) and self.chats(key))]
        found = [key for key in found if key not in self._taken] + self.flat(["input"])
        if bare and not self.filled(USUAL_NAMES["trace"]):
            found.sort(key=lambda key: not (key in CONVERSATIONS and self.chats(key)))
        if key := self._pick("problem", found):
            return key
        raise self.error("problem", "has no column named 'problem'; say which holds it.")

    def _answers(self, whole_objects: bool, first_release: bool, has_completions: bool) -> list[str]:
        actions = {key for key in FIRST_ANSWERS if f"{key}.gt_action" in self._present} - self._taken
        found = [key for key in FIRST_ANSWERS if key in actions or self.flat([key])]
        fields = {key for key in self._present if key.startswith(f"{TRUTH}.")}
        target = f"{TRUTH}.target"
        if target in found and fields & self._nested and not first_release:
            found[found.index(target)] = TRUTH  # a puzzle, whose target alone is no answer
        if fields == {target} and not whole_objects:
            found.append(target)
        # Beside a completion, a label says whether that is a good one.
        return found + [key for key in self.filled(USUAL_NAMES["answer"]) if key != "label" or not has_completions]
