"""The error for input that its author can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message is complete, so it is shown without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that names the valid choice nearest to `word`."""
    word, choices = word.lower(), list(choices)
    swapped = [choice for choice in choices if sorted(choice) == sorted(word)]
    nearest = difflib.get_close_matches(word, swapped or choices, n=1, cutoff=0)
    return f"Did you mean {nearest[0]!r}?"
