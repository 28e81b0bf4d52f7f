"""The grader `multiple_choice`, for the letter of one option, as in ARC and GPQA.

The reward is 1 for the right letter and 0 otherwise, with nothing for the format. Naming several options is wrong.
"""

import re

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.boxed import boxed_target
from curricle_datasets.graders.marks import MAX_MARKS, Mark, conclusion, given_together, marks_in
from curricle_datasets.problem import Grade

_STYLE = re.compile(r"\\(?:text\w*|math(?:rm|bf|it|sf)|mbox|boxed|left|right|bf|rm)\b|\\[()\[\]]|[{}*$`\"]|</?answer>")
_REASON = r"(?:because|since|as|which|for|given|due|based|not|while|whereas|unlike|rather)\b"
# A letter counts alone, as a label (`B. iron`) or before a reason, but not as a word (`A magnet`) or a variable.
_LETTER = (
    r"(?:(?i:options?|choice|letter) )?(?:[(\['](?P<enclosed>[A-Za-z])[)\]']|(?P<label>[A-Za-z])(?:\)|[.:](?=\s|$)| ?$)"
    rf"|(?P<plain>[A-Z])(?= ?[,;/&!\n。\u2013\u2014]| - | ?\([^)]{{2}}| (?:{_REASON}|(?:and|or|but|so|is|here)\b)))"
)
_FIRST = re.compile(rf"\s*(?:(?:clearly|definitely|probably|(?:most )?likely) )?{_LETTER}", re.MULTILINE)
_DOUBT = r"(?:(?:maybe|perhaps|possibly|also|else|even|it|is|could|might|may|be|the|answer),? )"
_NEXT = re.compile(
    rf"(?:[ ,;/&+(]|\band\b|\.(?= [Oo]r\b)|\b[Oo]r\b|"
    rf"\bbut (?={_DOUBT}|\(?[A-Z]\)? (?:is also|could|might|may))|{_DOUBT}){{0,20}}?"
    rf"(?<![A-Za-z])(?:{_LETTER}|(?P<other>[B-HJ-Z])\b(?! ?[-=^_'])|(?P<article>A) (?=could|might|may|too|are))"
)
_ALTERNATIVE = re.compile(rf"\bor,? {_DOUBT}*{_LETTER}")
_LABEL = re.compile(
    r"\((?P<enclosed>[A-Z])\)|(?<= )(?P<label>[A-Z])[.)] \w|(?:^|[,;]|and) ?(?P<plain>[A-Z])(?:[.:)]\s|\.?$)",
    re.MULTILINE,
)
_CHOOSING = re.compile(r"\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with) (?=(.{1,200}))")
_OPTION = r"(?:[Oo]ption |[Cc]hoice )?\(?[A-Z]\)?"
_VERDICT = re.compile(
    rf"(?<!not )(?<!nor )(?<![Ii]f )(?<![\w(])((?:{_OPTION}(?:,|,? or|,? and) ){{0,9}}{_OPTION})"
    r" is (?:the )?(?:correct|right answer|best|answer)\b(?!\?)"
)


def letters_in(statement: str, whole: bool = True) -> set[str]:
    """Returns the letter with which a statement begins, and any others that it offers with it.

    With `whole`, all of the statement is the answer. Otherwise the sentences after its first are an explanation.
    """
    text = re.sub(r"(?:[ \t~]|\\[ ,;]|\\q?quad)+", " ", _STYLE.sub("", statement)).strip()
    if not (first := _FIRST.match(text)):
        return set()
    rest, others = text[first.end() :], []
    if (following := _NEXT.match(rest)) and not (first[0].endswith(".") and not re.match(r" [Oo]r\b", rest)):
        others.append(following)
    if not whole:
        rest = "" if first[0].endswith(".") and rest[1:2].isupper() else re.split(rf"\. |\b{_REASON}", rest)[0]
    # An option's own text may be `both A and B`.
    if not re.match(r"\W*(?:both|either|neither)\b", rest, re.IGNORECASE):
        others += _ALTERNATIVE.finditer(rest)
        others += _LABEL.finditer(re.split(rf"\b{_REASON}", rest)[0])
    return {letter.upper() for match in (first, *others) for letter in match.groupdict().values() if letter}


def clean_gold(answer: str) -> str:
    """Returns a gold answer as one capital letter. Raises InputError unless it names exactly one."""
    label = re.split(r"(?<=[.:)])\s(?!or\b|and\b)", answer)[0]  # The option's text may name others.
    if len(letters := letters_in(label)) == 1:
        return letters.pop()
    raise InputError(f"the grader multiple_choice needs a letter as the gold answer, not {answer[:60]!r}")


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Grades the last letter that is given as the answer, after any thinking."""
    text = conclusion(completion, truncated)
    marks = marks_in(text, truncated)
    marks += [Mark("phrase", said[1], *said.span()) for said in _CHOOSING.finditer(text) if not truncated][-MAX_MARKS:]
    lettered = [mark for mark in sorted(marks, key=lambda mark: mark.start) if letters_in(mark.text, False)]
    if lettered:
        whole = lettered[-1].kind != "phrase"
        letters = {letter for held in given_together(text, lettered) for letter in letters_in(held, whole)}
    else:
        letters = set() if truncated else _unmarked(text)
    correct = letters == {clean_gold(answer)}
    return Grade(correct, len(letters) == 1 and any(mark.kind != "phrase" for mark in lettered), float(correct))


def _unmarked(text: str) -> set[str]:
    """Returns the letters that a reply calls correct, or else with which it begins, or which are its last line."""
    if verdicts := _VERDICT.findall(_STYLE.sub("", text)):
        return {letter for verdict in verdicts for letter in letters_in(verdict)}
    if letters := letters_in(text):
        return letters | set(re.findall(r"(?<![\w'°])[B-HJ]\b(?!')|(?<!\w)A(?=[.):]|$)", text))
    lines = _STYLE.sub("", text).strip().splitlines()
    alone = [line for line in lines if re.fullmatch(r" ?\(?[A-Z][.)]? ?", line)]
    return {letter for line in alone for letter in letters_in(line)} if alone and alone[-1] == lines[-1] else set()


MULTIPLE_CHOICE = Grader(
    grade=grade,
    reward_range=(0.0, 1.0),
    template="Work through the question, then give the letter of the best option in \\boxed{}.\n\n{problem}",
    target=boxed_target,
    clean_gold=clean_gold,
)
