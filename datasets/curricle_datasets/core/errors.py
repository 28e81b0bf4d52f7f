"""The error for input that its author can mend."""

import difflib
from collections.abc import Iterable

NEAR = 0.75
"""The least similarity, by difflib's ratio, of a word that is taken for a slip."""


class InputError(ValueError):
    """Bad input. The message is complete, so it is shown without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that names the choice of which `word` is a near miss, or "" if there is none."""
    likeness = {choice: _likeness(word.lower(), choice.lower()) for choice in choices}
    nearest = max(likeness, key=likeness.__getitem__, default="")
    return f"Did you mean {nearest!r}?" if likeness.get(nearest, 0) >= NEAR else ""


def sentences(*parts: str) -> str:
    """Joins the parts of a message, of which some may be empty."""
    return " ".join(filter(None, parts))


def _likeness(word: str, choice: str) -> float:
    """Dotted names are as alike as their least alike parts, so that a common section counts for nothing."""
    if word.count(".") == choice.count(".") > 0:
        return min(map(_likeness, word.split("."), choice.split(".")))
    if word != choice and sorted(word) == sorted(choice):
        return 0.99
    return difflib.SequenceMatcher(None, word[:200], choice[:200]).ratio()
