"""Finds the mathematical answer that a completion states, by its marks or else in its last words."""

import re

from curricle_datasets.graders.marks import Mark, given_together
from curricle_datasets.graders.units import is_measure

Reading = list[str]
"""The values that a completion gives as its answer. Several are a list, or else a hedge."""

_TOKEN = re.compile(
    r"(?:\$\$[^$]{1,500}\$\$|\$(?=\S)[^$\n]{1,500}(?<=\S)\$(?!\d)|\\\(.{1,500}?\\\)|\\\[(?s:.{1,500}?)\\\]"
    r"|\{[^{}\n]{0,80}\}|\S)++|\n"
)
_VALUE = re.compile(r"[\dπ∞½¼¾]|\\[a-zA-Z]|\$.+\$|\\[(\[]")
_SYMBOLIC = re.compile(r"[^\w:]+|\(?[b-zB-HJ-Z]\)?|.*[=^+<>].*")
_OPERATIONS = re.compile(
    r"pi|sqrt|sin|cos|tan|ln|log|mod|squared|cubed|factorial|plus|minus|over|negative|root|percent|twice|half|"
    r"hundred|thousand|[mb]illion|trillion|[a-z]+teen|dozen|halves|thirds|quarters|[ap]\.?m"
)
_DENIAL = re.compile(r"not|than|isn't|least|most|between|except")
_LINK = re.compile(r"and|or|to")
_DOUBT = re.compile(
    r"\bor,? (?:(?:maybe|perhaps|possibly|else|even|it|is|could|might|be|the|answer),? )+", re.IGNORECASE
)
_ARITHMETIC = re.compile(r"^(?!\$.*\$\.?$|not|than|\$?\d+ ?=)(?:[^\\<>a-zA-Z]|\bx(?= \$?\d)|[a-z]{2,}+)*= ?(?=[^=]*$)")
"""The working before a result, as in `3 x 4 km = 12 km`."""
_SENTENCE_END = re.compile(r"(?<![ap]\.m)[.!?][*_]*\s+(?=[A-Z])(?!Or\b)|。")


def readings(text: str, marks: list[Mark], truncated: bool) -> list[Reading]:
    """Returns the ways to read a conclusion's final answer. They differ in how it is worded, and never in which it is.

    The last mark counts. A phrase needs a value, and must begin with it to overrule any other kind of mark.
    """
    firm = [mark for mark in marks if mark.kind != "phrase"]
    stating = [mark for mark in marks if mark.kind != "phrase" or _states(mark, firm)]
    if not stating:
        # Reasoning that was cut off has not answered, whichever number it had reached.
        ending = [[_sentence(marks[-1].text) if marks else text], values_in(text)[-1:]]
        return [] if truncated else ending
    last = stating[-1]
    if last.kind == "box":
        return [given_together(text, stating), given_together(text, stating, loosely=True)]
    if last.kind == "phrase":
        sentence = _sentence(last.text)
        return [[sentence], values_in(sentence)[:1] if _begins_with_value(sentence) else values_in(sentence)[-1:]]
    held = given_together(text, stating)
    return [held, [value for one in held for value in values_in(one)]]


def _states(phrase: Mark, firm: list[Mark]) -> bool:
    sentence = _sentence(phrase.text)
    if not firm:
        return bool(values_in(sentence))
    return _begins_with_value(sentence) and not any(phrase.start < mark.start < phrase.end for mark in firm)


def _sentence(line: str) -> str:
    return _SENTENCE_END.split(line.partition("</answer>")[0], maxsplit=1)[0]


def _begins_with_value(sentence: str) -> bool:
    values = values_in(sentence)
    return bool(values) and _plain(sentence).split()[0].rstrip(".,;:") in values[0]


def _plain(prose: str) -> str:
    """Returns prose without emphasis, tags, and GSM8K's notes for a calculator."""
    prose = re.sub(r"<<[^<>]*>>|(?<![\w)])\*\*|\*\*(?![\w(])|`", "", prose)
    prose = re.sub(r"</?[a-z_]{3,}>|<\|\w+\|>|[\u3000-\u9fff\uff0c\uff1a]+|(?<=[A-Za-z]:)(?=\d)", " ", prose)
    prose = re.sub(r'^"?([^"{}]+)"?\s*\}$', r"\1", prose)  # The end of a JSON object.
    prose = _DOUBT.sub("or ", prose.replace(". Or ", " or ")).replace("and a half", "half").replace("root of", "root")
    prose = re.sub(r" times (?=[\d$\\]|[b-z]\b)", " * ", prose.replace(" divided by ", " / "))
    return re.sub(r"(?<=\d)(?: [a-z]{4,}s)?,? or (?=\$?\d)", " or ", prose) if " or " in prose else prose


def values_in(prose: str) -> list[str]:
    """Returns each stretch of mathematics in prose, with the words that change its meaning: `not 5`, `2 or 3 km`."""
    runs: list[list[str]] = [[]]
    for token in _TOKEN.findall(_plain(prose)):
        word = token.rstrip(".,;:?").lower()
        if _DENIAL.fullmatch(word):
            runs.append([token])
        elif token != "\n" and (_VALUE.search(token) or _SYMBOLIC.fullmatch(token.rstrip(".,;"))):
            if token.startswith("(") and runs[-1] and re.fullmatch(r"\(\S*[^,)]", token) and "," not in token:
                runs.append([])  # A remark, as in `18 (9 each)`.
            runs[-1].append(token)
        elif _OPERATIONS.fullmatch(word) or (runs[-1] and (is_measure(word) or _LINK.fullmatch(word))):
            runs[-1].append(token)
        else:
            runs.append([])
        if token.endswith((".", ":", "?")) and not token.endswith(".."):
            runs.append([])
    found = (re.sub(r"(?:[,;:]| (?:and|or|to|per|over|-))+$|^[*•] (?=\S)", "", " ".join(run)) for run in runs)
    return [_ARITHMETIC.sub("", value) for value in found if _VALUE.search(value)]
