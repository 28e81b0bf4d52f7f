"""The unit that follows a value. An answer may leave it out, but not change it, and a variable is never one."""

import re
from collections import Counter

from curricle_datasets.graders.spelling import TEXT

Unit = frozenset[tuple[str, int]]
"""Each name in a unit with its power, such as m and 1, s and -2. It is empty where there is no unit."""

_SPELLINGS = """
    m meter metre, cm centimeter centimetre, mm millimeter millimetre, km kilometer kilometre, nm nanometer,
    in inch inches, ft foot feet, yd yard, mi mile, g gram, kg kilogram, mg milligram, lb lbs pound, oz ounce, ton,
    s sec second, ms millisecond, min minute, h hr hour, day, week, month, yr year, L l liter litre,
    mL ml milliliter millilitre, gal gallon, degree deg, rad radian, C celsius, F fahrenheit, K kelvin, dollar usd,
    cent, euro, N newton, J joule, kJ kilojoule, W watt, kW kilowatt, V volt, A amp ampere, Hz hertz, Pa pascal,
    mol mole, ohm, eV, mph, kph, unit, acre, am, pm
"""
_NAMES = {word: names.split()[0] for names in _SPELLINGS.split(",") for word in names.split()}
_ALSO_PRODUCTS = {"mg", "ms", "ml", "nm", "mi", "eV", "Pa", "kW", "kJ"}
"""Units that, written bare, are as likely to be two variables."""
_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}
_CHANGES_THE_VALUE = re.compile(
    r"\d|\b(?:or|not|no|than|least|most|pi|plus|minus|negative|factorial|root|dozen|hundred|thousand|[mb]illion|"
    r"trillion|half|halve|third|fourth|fifth|tenth|hundredth|thousandth|percent|wrong|incorrect|"
    r"alpha|beta|gamma|delta|theta|lambda|sigma)s?\b|^(?:squar|cub)ed",
    re.IGNORECASE,
)
_CURRENCIES = {r"\$": "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee"}
_CURRENCY = re.compile(rf"([-+]?) ?({'|'.join(map(re.escape, _CURRENCIES))}) ?(.+)")
_POWER = r"(?: ?\^ ?(?:\{ ?-?\d ?\}|-?\d))?"
_NAME = rf"(?:\\text\{{(?:[^{{}}]|\{{-?\d\}})*\}}|\^\\circ|\\(?:Omega|mu)\b|[^\W\d_]++\.?){_POWER}"
_UNIT = re.compile(rf"{_NAME}(?: ?(?:/|\\cdot)? ?{_NAME}){{0,7}}")
_START = re.compile(r"(?<=[\d})\]!]) ?(?=[\\^]|[^\W\d_])|(?<=\\pi) ?(?=\\text|[a-z]{2})|(?<=[a-zA-Z]) ?(?=\\text\{ )")
_NUMBER = re.compile(r"(?:[-+]?[\d.,/ ]*(?:\\frac\{\d+\}\{\d+\})?)(?:\\times 10\^\{?-?\d+\}?)? ?")


def is_measure(word: str) -> bool:
    """Returns whether a word of prose is, or qualifies, a unit of measure."""
    names = word.split("/")
    return word != "in" and all(name in (*_POWERS, "per") or _known(name) for name in names)


def split_unit(text: str, like: Unit = frozenset()) -> tuple[str, Unit]:
    """Returns a respelled answer's value and its unit.

    A bare letter, as in `5 m`, is a variable unless it spells `like`, the unit of the other answer.
    """
    if priced := _CURRENCY.fullmatch(text):
        value, unit = split_unit(priced[1] + priced[3], like)
        return value, unit | _read(_CURRENCIES[priced[2]])
    if based := re.fullmatch(r"(-?\d[\dA-F.]*) ?_ ?\{? ?(\d+) ?\}?", text):
        return based[1], frozenset({(f"base {based[2]}", 1)})
    for start in _START.finditer(text):
        value, rest = text[: start.start()].strip(), text[start.end() :]
        if _UNIT.fullmatch(rest) and (_is_unit(value, rest, bool(start[0])) or (like and _read(rest) == like)):
            return value, _read(rest)
    return text, frozenset()


def _known(word: str) -> str | None:
    spellings = (word, word.lower(), word.lower().removesuffix("s")) if len(word) > 2 else (word,)
    return next((_NAMES[own] for own in spellings if own in _NAMES and (own == word or len(own) > 1)), None)


def _is_unit(value: str, rest: str, spaced: bool) -> bool:
    if not all(map(_known, re.findall(r"(?<![\\\w])[a-zA-Z]\b(?!\.)", re.sub(TEXT, " ", rest)))):
        return False
    if rest.startswith(r"^\circ"):
        return not re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value)
    words = re.sub(r"\\text\b|\\cdot|\^ ?\{? ?-?\d|[{}]", " ", rest).replace("/", " per ").split()
    if not words or _CHANGES_THE_VALUE.search(" ".join(words)):
        return False
    first, counted = words[0].rstrip("."), bool(_NUMBER.fullmatch(value))
    if rest.startswith(r"\text"):
        apart = spaced or rest[6] == " "
        if len(first) > 1 or len(words) > 1:
            return apart or len(first) > 2 or bool(_known(first)) or not first.isascii()
        return first not in "xyz" and (counted or (apart and bool(_known(first))))
    if len(first) == 1 or first.startswith("\\"):
        # `m/s` is a speed, and no one's quotient.
        return counted and rest.startswith(("m/s", r"\mu \text", r"\mu\text", r"\Omega"))
    if _known(first) or first in _POWERS:
        return first not in _ALSO_PRODUCTS and (counted or len(first) > 2 or first in ("cm", "mm", "ft", "sq"))
    noun = re.fullmatch(r"(?=.*[aeiou])(?!abc)[A-Z]?[a-z]{3,}|men|[^\x00-\u052f]+", first)
    return counted and bool(noun) and (spaced or not first.isascii())


def _read(spelled: str) -> Unit:
    spelled = re.sub(TEXT, r" \1", re.sub(r"\^ ?\{ ?(-?\d) ?\}", r"^\1", spelled.replace(r"^\circ", " degree ")))
    spelled = spelled.replace("mph", "mi/h").replace("kph", "km/h").replace(r"\Omega", "ohm").replace(r"\cdot", " ")
    spelled = re.sub(r" squared", "^2", re.sub(r" cubed", "^3", spelled)).replace(".", "")
    powers: Counter[str] = Counter()
    sign = factor = 1
    for word, power in re.findall(r"(/|[^\W\d_]+)(?: ?\^ ?(-?\d))?", spelled):
        if word in ("/", "per"):
            sign = -1
        elif word in _POWERS:
            factor = _POWERS[word]
        else:
            name = _known(word) or (word.lower().removesuffix("s") if len(word) > 3 else word)
            powers[name] += sign * factor * int(power or 1)
            factor = 1
    if powers.keys() & {"C", "F"}:
        del powers["degree"]
    return frozenset(powers.items())
