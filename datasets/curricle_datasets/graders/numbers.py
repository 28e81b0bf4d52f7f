"""Numbers in decimal notation, however they are padded and grouped."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")


def _plain(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-").replace("{,}", ",")


def numbers_in(text: str) -> list[Decimal]:
    """Returns the numbers in a text, in order."""
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(_plain(text))]


def as_integer(text: str) -> Decimal | None:
    """Returns the integer that the whole text spells (`025`, `27.0`, `1,200`, `$5$`), or None.

    It is a Decimal, because `int` refuses the thousands of digits that a looping model can write.
    """
    bare = _plain(text).strip().rstrip(".").strip("$*+ ")
    if not _NUMBER.fullmatch(bare):
        return None
    number = Decimal(bare.replace(",", ""))
    whole = number.to_integral_value()
    return whole if whole == number else None
