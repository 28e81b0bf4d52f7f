"""Whether two mathematical answers are the same. This reads their form: lists, relations, words, times and units.

Where a form has two meanings, the stricter one holds, because RL finds and exploits any wrong answer that passes.
"""

import math
import re
from itertools import pairwise

from curricle_datasets.graders.spelling import DOTS, TEXT, bare, enclosed, respelled, split, ungrouped
from curricle_datasets.graders.units import split_unit
from curricle_datasets.graders.values import exceeds_one, proportional, same_value

SPARE_CHARACTERS = 300
"""How far an answer may exceed four times the gold's length. The parser takes seconds over a model's loops."""
MAX_SIGNS = 4
"""The most plus-or-minus signs that are expanded in one member of a list."""

_SEPARATOR = r"[,;]|(?<![\\a-zA-Z])(?:and|or)\b|\\cup(?![a-zA-Z])"
_EQUALS = r"=|\\in(?![a-zA-Z])"
_INEQUALITY = r"([<>]|\\[lgn]e(?![a-zA-Z]))"
_FLIPPED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", r"\ne": r"\ne"}
_SYMBOL = r"(?:[a-zA-Z]|\\(?!pi|infty)[a-zA-Z]+)(?: ?_ ?(?:\w|\{[^{}]*\}))?"
_NAME = re.compile(rf"{_SYMBOL}(?: ?\([\w, ]*\))?|(?:\\angle ?)?[A-Z]+|{TEXT}|\((?:{_SYMBOL},? ?)++\)")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '.-]+[^\W\d_]+)*")
_PRODUCT = re.compile(r"(?!no|on)[a-z] ?[a-z]|[xyz] ?[xyz] ?[xyz]")
"""The only strings of letters that are read as a product, and so may come in any order."""
_COMPOUND = re.compile(rf"(?<![_^])\d ?(?:{TEXT}|[A-Za-z]+|\^\\circ) ?\d")
"""A quantity in two units, such as `3 ft 4 in`, which is no product."""
_LONG_WORD = re.compile(r"(?<![\\a-zA-Z{\d])(?=[a-z]*[aeiou])[A-Za-z][a-z]{3,}")
_CODE = re.compile(
    r"[A-Z\d]*[A-Z]\d[A-Z\d]*|[a-z\d]*[a-z]\d[a-z\d]*|\d+(?:-\d+)+|\d+(?:/\d+){2}|[A-Z](?: ?- ?[A-Z]){2,}"
)
"""Dates, scores, sequences and the like, which only look like arithmetic."""
_TIME = re.compile(r"(\d\d?)((?::[0-5]\d){1,2}|(?=[ap]))(?:([ap])\.?m\.?)?")


def same(gold: str, given: str) -> bool:
    """Returns whether two answers, each in LaTeX or plain text, are the same."""
    if given.strip() and given.split() == gold.split():
        return True
    longest = 4 * len(gold) + SPARE_CHARACTERS
    if len(given) > longest:
        return False
    if re.search(r"\d e-\d", gold) and bare(gold) == bare(given):  # Before `2e-1` is taken for a power of ten.
        return True
    gold, given = respelled(gold), respelled(given)
    if not gold or not given or len(given) > longest:
        return False
    given = re.sub(r"^\\text\{ ?\([A-E]\) ?\} ?(?=\S)", "", given)  # An option's label, as in `\textbf{(B)} 12`.
    try:
        return _same(ungrouped(gold), ungrouped(given))
    except RecursionError:
        return False


def _same(gold: str, given: str) -> bool:
    if bare(gold) == bare(given):
        return bool(gold)
    ours, theirs = _members(gold), _members(given)
    if len(ours) == len(theirs) == 1:
        return _same_statement(ours[0], theirs[0])
    if re.search(_INEQUALITY, gold) and {"and", "or"} <= {*gold.split(), *given.split()}:
        return False
    if 1 in (len(ours), len(theirs)):
        if re.search(r"\\[{]|\\mathbb|\\cup", gold + given):
            return same_value(gold, given)
        ours, theirs = (_coordinates(own[0]) if len(own) == 1 else own for own in (ours, theirs))
        if _names(ours) and _names(theirs):
            return _in_any_order(ours, theirs)
        names = _names(ours) or _names(theirs)
        return names == sorted(names) and _in_order(ours, theirs)
    # Values of different unknowns, names, and the terms of a sequence are told apart by their places.
    indexed = len(re.findall(r"_[^,=]*=", gold)) > 1 and "=" not in given
    placed = bool(_names(ours)) != bool(_names(theirs)) or indexed
    if placed or DOTS.search(gold) or (not enclosed(gold) and all(_WORDS.fullmatch(bare(member)) for member in ours)):
        return _in_order(ours, theirs)
    return _in_any_order(ours, theirs)


def _members(text: str) -> list[str]:
    """Returns the members of a list, a set or a union. One with a plus-or-minus sign counts as two."""
    sides = split(text, _EQUALS)
    named = len(sides) == 2 and _NAME.fullmatch(sides[0])
    brackets, inside = enclosed(sides[1] if named else text) or ("", "")
    if brackets in (r"\{\}", "{}"):
        text = re.sub(r"^[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?(?:\||\\mid|:)", "", inside) or r"\emptyset"
    members = [member for member in split(text, _SEPARATOR) if member]
    for _ in range(MAX_SIGNS):
        members = [signed for member in members for signed in _both_signs(member)]
    return members


def _both_signs(member: str) -> list[str]:
    if not re.search(r"\\pm(?![a-zA-Z])", member):
        return [member]
    count = 0 if r"\mp" in member else 1
    return [re.sub(r"\\pm(?![a-zA-Z])", a, member, count=count).replace(r"\mp", b) for a, b in ("+-", "-+")]


def _names(members: list[str]) -> list[str]:
    """Returns the unknowns of a list such as `x = 1, y = 2`. It is empty unless there are several."""
    names = [re.sub(r"\\|_.*", "", sides[0]) for member in members if len(sides := split(member, _EQUALS)) > 1]
    return names if len(set(names)) > 1 else []


def _coordinates(member: str) -> list[str]:
    """Returns a tuple as a list, with the names in `(x, y) = (1, 2)`. Anything else is a list of one."""
    sides = [enclosed(side) or ("", "") for side in split(member, "=")]
    columns = [split(inside, ",") for _, inside in sides]
    tuples = {"()", "[]"} if len(columns[0]) > 2 else {"()"}  # A pair in square brackets is an interval.
    if len(set(map(len, columns))) > 1 or not {brackets for brackets, _ in sides} <= tuples:
        return [member]
    return [" = ".join(row) for row in zip(*columns, strict=True)]


def _in_order(ours: list[str], theirs: list[str]) -> bool:
    return len(ours) == len(theirs) and all(map(_same, ours, theirs))


def _in_any_order(ours: list[str], theirs: list[str]) -> bool:
    left = list(theirs)
    for member in ours if len(ours) == len(theirs) else ():
        match = next((own for own in left if bare(own) == bare(member) or _same_statement(member, own)), None)
        if match is None:
            return False
        left.remove(match)
    return bool(theirs) and not left


def _same_statement(gold: str, given: str) -> bool:
    """Compares two values, equations or inequalities."""
    ours, theirs = _sides(gold), _sides(given)
    if any(len(split(side, _INEQUALITY)) > 1 for side in (*ours, *theirs)):
        return _same_inequality(split(gold, _INEQUALITY), split(given, _INEQUALITY))
    named = len(ours) > 1 and _NAME.fullmatch(ours[0])
    if len(ours) > 1 and len(theirs) > 1:
        if not (named and _same_name(ours[0], theirs[0])):
            return _in_order(ours, theirs) or (len(ours) == len(theirs) == 2 and proportional(ours, theirs, False))
    elif len(ours) > 1 and not named:
        return False
    # Each side must be the answer, but for those that only say what was asked for, such as `a + b`.
    claims = [side for side in theirs[:-1] if not _is_label(side)]
    return all(_same_quantity(ours[-1], side) for side in (theirs[-1], *claims))


def _same_name(gold: str, given: str) -> bool:
    gold, given = bare(gold), bare(given)
    return gold in (given, given.partition("_")[0]) or given == gold.partition("_")[0]


def _is_label(side: str) -> bool:
    side = re.sub(r"[_^] ?(?:\w|\{[^{}]*\})|(?<=[a-zA-Z])\([^()]*\)", "", side)
    return _has_variable(side) and not re.search(r"\d", side)


def _has_variable(text: str) -> bool:
    return bool(re.search(r"[a-zA-Z]", re.sub(r"\\(?:frac|sqrt|pi|infty|cdot|times|ln|log|circ)|\be\b", "", text)))


def _sides(statement: str) -> list[str]:
    """Returns the sides of an equation, with a name first. Bounds on one unknown become its name and an interval."""
    exact, *rounded = split(statement, r"\\approx")
    if len(rounded) == 1 and re.match(r"-?\d", rounded[0]):
        statement = f"{exact} = {rounded[0]}".lstrip(" =") if not exact or _NAME.fullmatch(exact) else exact
    parts = split(statement, _INEQUALITY)
    unknowns = [place for place in range(0, len(parts), 2) if _has_variable(parts[place])]
    if len(parts) > 1 and len(unknowns) == 1 and re.fullmatch(_SYMBOL, parts[unknowns[0]]):
        match _ascending(parts):
            case [low, "<" | r"\le" as above, name, "<" | r"\le" as below, high] if unknowns == [2]:
                return [name, f"{'(' if above == '<' else '['}{low}, {high}{')' if below == '<' else ']'}"]
            case [left, "<" | r"\le" as sign, right]:
                return _sides(
                    rf"-\infty < {left} {sign} {right}" if _has_variable(left) else rf"{left} {sign} {right} < \infty"
                )
    sides = split(statement, _EQUALS)
    name_is_last = re.fullmatch(_SYMBOL, sides[-1]) and _has_variable(sides[-1]) and not _has_variable(sides[0])
    return sides[::-1] if name_is_last else sides


def _ascending(parts: list[str]) -> list[str]:
    """Returns the sides and signs of an inequality, turned round if it begins with its greatest side."""
    return [_FLIPPED.get(part, part) for part in reversed(parts)] if parts[1:2] in ([">"], [r"\ge"]) else parts


def _same_inequality(gold: list[str], given: list[str]) -> bool:
    gold, given = _ascending(gold), _ascending(given)
    if len(gold) < 3 or gold[1::2] != given[1::2]:
        return False
    return _in_order(gold[::2], given[::2]) or all(
        proportional(ours, theirs, sign != r"\ne")
        for ours, theirs, sign in zip(pairwise(gold[::2]), pairwise(given[::2]), gold[1::2], strict=True)
    )


def _same_quantity(gold: str, given: str) -> bool:
    """Compares two values, each of which may have a unit."""
    if bare(gold) == bare(given):
        return bool(gold)
    times = [_TIME.fullmatch(bare(text).lower()) for text in (gold, given)]
    if any(time and time[2] for time in times):
        if times[0] and times[1]:
            return _same_time(times[0], times[1])
        if not any(map(_is_ratio, (gold, given))):
            return False
    unit = split_unit(gold)[1] or split_unit(given)[1]
    (gold, ours), (given, theirs) = split_unit(gold, unit), split_unit(given, unit)
    if ours and theirs and ours != theirs:
        return False
    if gold.endswith("%") and given.endswith("%"):
        return _same(gold[:-1], given[:-1])
    if gold.endswith("%") or given.endswith("%"):
        return not (ours or theirs) and _same_percentage(gold, given)
    return bare(gold) == bare(given) or _same_form(gold, given)


def _is_ratio(text: str) -> bool:
    """Returns whether what could be a time is likelier a ratio, as 9:16 is: in lowest terms, and no round minute."""
    terms = re.fullmatch(r"([1-9]\d?):([1-9][1-46-9])", bare(text))
    return bool(terms and math.gcd(int(terms[1]), int(terms[2])) == 1)


def _same_time(gold: re.Match[str], given: re.Match[str]) -> bool:
    minutes = [f"{time[2]}:00:00"[:6] for time in (gold, given)]
    hours = [int(time[1]) % 12 + 12 * (time[3] == "p") if time[3] else int(time[1]) for time in (gold, given)]
    as_written = int(gold[1]) == int(given[1]) and not (gold[3] and given[3])
    return minutes[0] == minutes[1] and (hours[0] == hours[1] or as_written)


def _same_percentage(gold: str, given: str) -> bool:
    """Compares a percentage with a number. 25 may stand for 25%, but 0.5 is too likely to mean a half."""
    numbers = [text.removesuffix("%").strip() for text in (gold, given)]
    fractions = [rf"\frac{{{text[:-1]}}}{{100}}" if text.endswith("%") else text for text in (gold, given)]
    return same_value(*fractions) or (exceeds_one(numbers[0]) and same_value(*numbers))


def _same_form(gold: str, given: str) -> bool:
    """Compares two tuples, intervals, words, ratios or formulas."""
    (ours, inside), (theirs, given_inside) = (enclosed(text) or ("", text) for text in (gold, given))
    items, given_items = split(inside, "[,;]"), split(given_inside, "[,;]")
    if len(items) > 1 or len(given_items) > 1:
        if r"\mathbb" in gold + given:
            return same_value(gold, given)
        if ours == theirs == r"\{\}":
            return _in_any_order(items, given_items)
        sequences = {ours, theirs} <= {"()", r"\langle\rangle", *["[]"] * (len(items) > 2)}
        return (ours == theirs or sequences) and _in_order(items, given_items)
    if "{}" in (ours, theirs):
        return _same(inside if ours == "{}" else gold, given_inside if theirs == "{}" else given)
    first, second = _word(gold), _word(given)
    if first and second and not _PRODUCT.fullmatch(gold):
        any_case = len(first) > 2 or first in (*"ABCDE", "No", "no", "NO")
        return first == second or (any_case and first.lower() == second.lower())
    if _CODE.fullmatch(gold) or _is_no_formula(gold) or _is_no_formula(given):
        return bare(gold).lower() == bare(given).lower()
    terms, given_terms = split(gold, ":"), split(given, ":")
    if len(terms) > 2 or len(given_terms) > 2:
        ratios = [[rf"\frac{{{term}}}{{{own[0]}}}" for term in own[1:]] for own in (terms, given_terms)]
        return len(terms) == len(given_terms) and all(map(same_value, *ratios))
    return same_value(gold, given)


def _word(text: str) -> str | None:
    """Returns the letters of an answer that has nothing else, such as a name or an option. `p - q` is not one."""
    text = re.sub(TEXT, r" \1 ", text).strip().removeprefix("(").removesuffix(")").strip()
    return re.sub(r"[ .]", "", text) if _WORDS.fullmatch(text) and not re.search(r"\b\w ?-|- ?\w\b", text) else None


def _is_no_formula(text: str) -> bool:
    return len(_LONG_WORD.findall(text)) > 1 or bool(_COMPOUND.search(text))
