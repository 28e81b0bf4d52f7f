"""Finds which columns of a user's file hold what, and turns its rows into problems."""

import re
from dataclasses import dataclass, replace

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.core.section import MAX_LEVEL
from curricle_datasets.files.images import IMAGE_NAMES, read_picture
from curricle_datasets.files.rows import Row, column_key
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import ALWAYS_GIVEN, Grading
from curricle_datasets.problem import Problem

TRUTH = "reward_model.ground_truth"
"""The column in which verl's schema keeps the answer, or an object that holds it."""

USUAL_NAMES = {
    "problem": ("problem", "question", "quiz", f"{TRUTH}.question", "prompt"),
    "answer": (TRUTH, f"{TRUTH}.target", f"{TRUTH}.solution_text_format", "answer", "solution_text_format"),
    "trace": ("trace", "reasoning_trace", "reasoning", "solution", f"{TRUTH}.solution"),
    "difficulty": ("difficulty", "level", "extra_info.level"),
    "rating": ("rating", "extra_info.difficulty"),
    "image": IMAGE_NAMES,
}
"""For each field of `Columns`, the names under which it is looked for, best first."""

TOTALS = ("total", "totals", "grand total", "sum")
"""What a spreadsheet's last row may hold in place of a problem."""

CHAT_MARKUP = re.compile(r"<\|(im_start|start_header_id|user)\|>|<start_of_turn>|\[INST\]|<think>\s*$")


def header_names(columns: Columns) -> set[str]:
    """Returns every column name that may be used, by which a file's header is recognised."""
    named = {column_key(name) for name in columns.non_default().values()}
    return named.union(*USUAL_NAMES.values())


def column_names(rows: list[Row]) -> list[str]:
    """Returns the columns that any of the rows has."""
    return list(dict.fromkeys(key for row in rows for key in row))


def named_columns(grading: Grading, rows: list[Row]) -> list[str]:
    """Returns the columns of these rows that the rewards name."""
    present = column_names(rows)
    return [name for name in grading.needs if column_key(name) in present and name not in ALWAYS_GIVEN]


def read_level(row: Row, key: str) -> int:
    """Returns the level in a column, written as `3` or `Level 3`."""
    text = row.text(key)
    if text == "Level ?":  # MATH has two of these.
        return 0
    match = re.fullmatch(r"(?:level\s*)?(\d{1,9})(?:[.,]00?)?", text, re.IGNORECASE)
    if not match or int(match[1]) > MAX_LEVEL:
        raise row.error(
            f"{key!r} is {text[:60]!r}, but a level is a whole number from 0 to {MAX_LEVEL}. "
            "A column of scores from 0 to 100 goes in dataset.columns.rating."
        )
    return int(match[1])


@dataclass(frozen=True)
class ColumnMap:
    """Which column of one file holds each part of a problem."""

    keys: dict[str, str]
    """The column of each field of `Columns` that the file has."""

    @classmethod
    def find(cls, path: str, rows: list[Row], columns: Columns, needed: tuple[str, ...]) -> "ColumnMap":
        """Returns the map of a file. Raises InputError if it lacks problems, answers or a named column that is
        `needed`.
        """
        present = column_names(rows)
        nested = {key for row in rows for key, value in row.items() if isinstance(value, list | dict)}
        named = {field: column_key(name) for field, name in columns.non_default().items()}
        listing = f"Its columns: {', '.join(key[:40] for key in present[:30])}"
        keys = {field: key for field, key in named.items() if key in present}
        for field, usual in USUAL_NAMES.items():
            if field == "image" and named.get(field) == "none":
                continue
            if field in named:
                if field in needed and field not in keys:
                    hint = suggest(named[field], present)
                    raise InputError(f"dataset.columns.{field}: {path} has no {named[field]!r}. {hint} {listing}")
                continue
            free = [key for key in usual if key in present and key not in named.values()]
            if field == "image":  # a text data set may have the column, and nothing in it
                free = [key for key in free if any(row.get(key) for row in rows)]
            if found := [key for key in free if key not in nested or _may_nest(field, key, present)]:
                keys[field] = found[0]
            elif field in ("problem", "answer"):
                raise InputError(
                    f"dataset.columns.{field}: {path} has no column named {field!r}; say which holds it. {listing}"
                )
        return cls(keys)

    def gold(self, row: Row) -> tuple[str, str | None]:
        """Returns a row's answer as written, and its trace."""
        key = self.keys["answer"]
        answer = row.text_or_json(key) if f"{key}.gt_action" in row else row.text(key)
        trace = row.optional(self.keys["trace"]) if "trace" in self.keys else None
        working, marked, final = answer.rpartition("\n#### ")  # GSM8K's way of holding both.
        if marked:
            return final.strip(), trace or working.strip()
        if trace is None and isinstance(steps := row.get("cot_repeat_steps"), list):
            trace = " ".join([row.text("cot_head"), *map(str, steps), row.text("cot_foot")])
        return answer, trace

    def problem(self, row: Row, grader: str) -> Problem:
        """Returns a row's problem, with its answer as the named grader spells it."""
        if str(row.get(self.keys["problem"])).lower().rstrip(":") in TOTALS:
            raise row.error("this is a row of totals, not a problem; remove it")
        answer, trace = self.gold(row)
        try:
            answer = GRADERS[grader].clean_gold(answer)
        except InputError as error:
            raise row.error(error) from None
        messages = _messages(row)
        whole_prompt = messages and self.keys["problem"] == "prompt"
        text = "\n\n".join(text for _, text in messages) if whole_prompt else row.text(self.keys["problem"])
        image = read_picture(row, self.keys["image"]) if "image" in self.keys else None
        if image:
            text, messages = _unmarked(text), tuple((role, _unmarked(turn)) for role, turn in messages)
        return Problem(
            problem=text,
            answer=answer,
            trace=trace,
            difficulty=self._level(row),
            rating=self._rating(row),
            messages=messages,
            rendered=len(messages) == 1 and bool(CHAT_MARKUP.search(messages[0][1])),
            image=image,
        )

    def problems(self, path: str, rows: list[Row], grader: str, grading: Grading) -> list[Problem]:
        """Returns the rows' problems, each with the columns that rewards name. Raises InputError if one is missing."""
        grading.require([*column_names(rows), *({"trace"} & self.keys.keys())], path)
        problems = [self.problem(row, grader) for row in rows]
        if kept := named_columns(grading, rows):
            return [
                replace(problem, columns={name: row.get(column_key(name)) for name in kept})
                for problem, row in zip(problems, rows, strict=True)
            ]
        return problems

    def _level(self, row: Row) -> int:
        if "difficulty" in self.keys:
            return read_level(row, self.keys["difficulty"])
        # The published Knights and Knaves records give their difficulty only as a list of people.
        return len(row["names"]) if "quiz" in row and isinstance(row.get("names"), list) else 0

    def _rating(self, row: Row) -> float | None:
        text = row.optional(self.keys["rating"]) if "rating" in self.keys else None
        if text is None:
            return None
        number = text.replace(",", ".")
        if not re.fullmatch(r"\d+\.?\d*(e-\d+)?", number, re.IGNORECASE) or float(number) > 100:
            raise row.error(f"{self.keys['rating']!r} is {text[:60]!r}, but a rating runs from 0 to 100")
        return float(number)

    def infer_grader(self, rows: list[Row]) -> str:
        """Returns the name of the grader that suits the file's answers. Raises InputError if none does."""
        choices = f"For other kinds of answer, set dataset.grader to one of: {', '.join(GRADERS.versions)}."
        if self.keys["answer"].endswith("solution_text_format"):
            return "knights_knaves"
        if '"gt_action"' in self.gold(rows[0])[0]:
            return "gui"
        if TRUTH in rows[0] and _messages(rows[0]):
            # Even for integers: these prompts are the data's own, and do not ask for mathgap's tags.
            for row in rows:
                if (ability := row.optional("ability") or "math").lower() != "math":
                    raise row.error(f"the ability {ability!r} has no default grader. {choices}")
            return "math"
        for row in rows:
            answer, _ = self.gold(row)
            try:
                GRADERS["mathgap"].clean_gold(answer)
            except InputError as error:
                raise row.error(f"{error}. {choices}") from None
        return "mathgap"


def _may_nest(field: str, key: str, present: list[str]) -> bool:
    """Returns whether an object in this column is a value: messages, an image or a GUI action. Others hold columns."""
    return key == "prompt" or field == "image" or f"{key}.gt_action" in present


def _unmarked(text: str) -> str:
    """Returns the text without verl's and LLaVA's mark for the image, which some models would take for a second one."""
    return text.replace("<image>", "").strip()


def _messages(row: Row) -> tuple[tuple[str, str], ...]:
    turns = row.get("prompt")
    if not isinstance(turns, list):
        return ()
    for turn in turns or [None]:
        if not isinstance(turn, dict) or not all(isinstance(turn.get(key), str) for key in ("role", "content")):
            raise row.error("'prompt' must be a list of messages, each with text in 'role' and 'content'")
    return tuple((turn["role"], turn["content"]) for turn in turns)
