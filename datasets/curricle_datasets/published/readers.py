"""Turns a row of each published schema into a problem."""

from collections.abc import Sequence
from string import ascii_uppercase

from curricle_datasets.core.hashing import digest
from curricle_datasets.files.choices import lettered
from curricle_datasets.files.columns import TRUTH
from curricle_datasets.files.levels import read_level
from curricle_datasets.files.rows import Row
from curricle_datasets.graders.boxed import last_boxed
from curricle_datasets.graders.math import clean_gold
from curricle_datasets.problem import Problem


def _question(row: Row) -> str:
    return row.text("problem", "question", f"{TRUTH}.question")


def _boxed_in(row: Row, solution: str) -> str:
    answer = last_boxed(solution)
    if answer is None:
        raise row.error("there is no 'answer', and the solution has no \\boxed{...}")
    return answer


def plain(row: Row) -> Problem:
    """Returns the problem in a row whose answer has a column of its own, or else is boxed in the solution."""
    if "answer" in row or "solution" not in row:
        return Problem(_question(row), clean_gold(row.text("answer")))
    return Problem(_question(row), _boxed_in(row, row.text("solution")))


def hendrycks_math(row: Row) -> Problem:
    """Returns the problem in a row of MATH, with its level, and its solution as the trace."""
    solution = row.text("solution", f"{TRUTH}.solution")
    answer = row.optional("answer") or _boxed_in(row, solution)
    return Problem(_question(row), answer, solution, read_level(row, "level"))


def gsm8k(row: Row) -> Problem:
    """Returns the problem in a row of GSM8K, whose answer follows `####`."""
    return Problem(_question(row), row.text("answer").rpartition("####")[2].replace(",", "").strip())


def olympiadbench(row: Row) -> Problem:
    """Returns the problem in a row of OlympiadBench, with the first of its final answers."""
    answers = row.get("final_answer")
    if not isinstance(answers, list) or not answers:
        raise row.error("expected a list of answers in 'final_answer'")
    question = "\n\n".join(filter(None, [row.optional("context"), _question(row)]))
    return Problem(question, str(answers[0]).replace("$", "").strip())


def choices(row: Row) -> Problem:
    """Returns the multiple-choice problem in a row of ARC or GPQA. Its answer is the right option's letter."""
    question = row.text("question")
    if "correct_answer" in row:
        options = [row.text("correct_answer"), *(row.text(f"incorrect_answer_{n}") for n in (1, 2, 3))]
        # Seeded by the question, so that every trial sees one order and no letter is favoured.
        order = sorted(range(len(options)), key=lambda index: digest(question, index))
        return _lettered(question, [options[index] for index in order], order.index(0))
    texts, labels, key = row.get("choices.text"), row.get("choices.label"), row.text("answerkey")
    if not isinstance(texts, list) or not isinstance(labels, list) or not len(texts) == len(labels) <= 26:
        raise row.error("expected 'choices' to hold two lists of one length, 'text' and 'label'")
    labels = [str(label) for label in labels]
    if key not in labels:
        raise row.error(f"the answerKey {key!r} is not among the labels {', '.join(labels)}")
    return _lettered(question, texts, labels.index(key))


def _lettered(question: str, options: Sequence[str], right: int) -> Problem:
    return Problem(lettered(question, options), ascii_uppercase[right])
