r"""The ways in which a completion marks its answer: `\boxed{...}`, `<answer>`, `####` and "the answer is"."""

import re
from dataclasses import dataclass
from typing import Literal

from curricle_datasets.graders.boxed import BOX, box_at

MAX_CHARACTERS = 20_000
"""How much of a completion's end is searched for its answer."""
MAX_MARKS = 50
"""How many marks of each kind are read, from the end."""

_TAG = re.compile(r"<answer>", re.IGNORECASE)
_TAG_END = re.compile(r"</answer>", re.IGNORECASE)
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]*")
_HEADING = re.compile(r"[^\w$\\]*(?:\d[\d.]*[.):]\**\s+\**[^\W\d]|[^\W\d_]{2})")
_PHRASE = re.compile(
    r"(?<!wrong )(?<!incorrect )(?<!if the )(?<!heck the )(?<!erify the )(?<!ing the )(?<!heck our )(?<!erify our )"
    r"(?<!\bor the )"
    r"(?:\b(?:answers?|(?:correct|best|right|my|final) (?:option|choice))\b(?: to (?:the|this|your) \w+)?[*_\"]{0,2}"
    r"(?: (?:(?:therefore|thus|then) )?(?:is|are|(?:must|should|would|will|seems to) be)\b(?: therefore| thus)?"
    r"| ?[:=\N{FULLWIDTH COLON}]|(?=\n))|答案[是为]?)[\s:*_\N{FULLWIDTH COLON}]*",
    re.IGNORECASE,
)
_LINE = re.compile(r"\$\$[^$]*\$\$|\\\[(?s:.*?)\\\]|.*")
_BETWEEN = re.compile(r"(?:[\s$,;&/*-]|\\[()\[\],; ]|\\q?quad|\\text\b|[{}]|\b(?:and|or)\b|\b\w{1,3} ?=)*+")
_OR = re.compile(r"[^.\n]{0,30}\bor\b[^.\n]{0,30}")
_AND = re.compile(r"[^.\n]{0,40}(?:\band\b|[,;])[^.\n]{0,40}")
_BESIDE = re.compile(r"(?:\$|\\\))?,? or (?:maybe |perhaps |possibly )?[$(]?(-?\d+|[A-Z])[$)]?\.?$", re.MULTILINE)
_CORRECTION = re.compile(r"\b(?:no|not|but|wait|actually|rather|instead|so|thus|hence|therefore)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Mark:
    """One place at which a completion may give its answer."""

    kind: Literal["box", "tag", "hashes", "phrase"]
    text: str
    """What is marked. It is empty if that was cut off."""
    start: int
    end: int


def conclusion(completion: str, truncated: bool) -> str:
    """Returns the part of a completion that follows its thinking, which is nothing if the thinking was cut off."""
    text = completion.rpartition("</think>")[2]
    if truncated:
        text = text.partition("<think>")[0]
    return text.rstrip(" \t")[-MAX_CHARACTERS:]


def marks_in(text: str, truncated: bool) -> list[Mark]:
    """Returns the marks in a conclusion, in order. In one that was cut off, a phrase is still reasoning."""

    def last(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return list(pattern.finditer(text))[-MAX_MARKS:]

    marks = []
    for opening in last(BOX):
        held, end = box_at(text, opening.end()) or ("", len(text))
        marks.append(Mark("box", held, opening.start(), end))
    for opening in last(_TAG):
        closing = _TAG_END.search(text, opening.end())
        end = closing.start() if closing else len(text)
        marks.append(Mark("tag", text[opening.end() : end] if closing or not truncated else "", opening.start(), end))
    for opening in last(_HASHES):
        line, ended, rest = text[opening.end() :].lstrip().partition("\n")
        if not _HEADING.match(line) or not (truncated or marks or rest.strip()):  # Markdown has this sign too.
            marks.append(Mark("hashes", line if ended or not truncated else "", opening.start(), len(text) - len(rest)))
    for opening in () if truncated else last(_PHRASE):
        if said := _LINE.match(text, opening.end()):
            marks.append(Mark("phrase", said[0], opening.start(), said.end()))
    return sorted(marks, key=lambda mark: mark.start)


def given_together(text: str, marks: list[Mark], loosely: bool = False) -> list[str]:
    """Returns what the last mark holds, after the marks of its kind that stand beside it as a list or a hedge.

    With `loosely`, a few words may stand between them, as in "the least is 1 and the greatest is 2".
    """
    run = [marks[-1]]
    for mark in reversed(marks[:-1]):
        if mark.kind != run[0].kind or mark.kind == "phrase" or mark.end > run[0].start:
            continue
        between = _TAG_END.sub("", text[mark.end : run[0].start])
        worded = _OR.fullmatch(between) or (loosely and _AND.fullmatch(between))
        if not (_BETWEEN.fullmatch(between) or (worded and not _CORRECTION.search(between))):
            break
        run.insert(0, mark)
    beside = _BESIDE.match(text, run[-1].end) if run[-1].kind == "box" else None
    return [*(mark.text for mark in run), *(beside.groups() if beside else ())]
