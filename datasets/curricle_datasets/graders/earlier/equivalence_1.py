"""Whether two pieces of mathematics were the same answer to version 1 of the grader `math`.

Nothing here has a time limit. `GraderSandbox` supplies one, since math-verify's own needs the main thread and
cannot interrupt arithmetic on huge integers.
"""

import logging
import re
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its time limits are off.

UNIT = r"\\(?:text|mathrm|mbox)\s*\{[^{}]*\}"
QUALIFIER = re.compile(rf"(?:\d_|{UNIT}\^)\{{?(\d+)\}}?$")


def same(gold: str, given: str) -> bool:
    """Returns whether two answers, each in LaTeX or plain text, have the same value."""
    as_written = _bare(gold) == _bare(given)  # Before `2e-1` is taken for a power of ten.
    gold, given = _respelled(gold), _respelled(given)
    if not gold or not given:
        return False
    if as_written or _bare(gold) == _bare(given):
        return True
    # math-verify drops a base and a unit's power. Either may be left out, but not changed.
    if len({match[1] for text in (gold, given) if (match := QUALIFIER.search(text))}) > 1:
        return False
    if gold.endswith("%") != given.endswith("%") and same(gold.rstrip("\\%"), given.rstrip("\\%")):
        return True
    return _agree(_parsed(gold), _parsed(given))


def concludes(gold: str, completion: str) -> bool:
    """Returns whether a completion with no box ends on the gold answer."""
    found = parse(_powers_of_ten(completion, r"$\1 \\times 10^{\2}$"), parsing_timeout=None)
    return _agree(_parsed(_respelled(gold)), found)


def _powers_of_ten(text: str, spelling: str) -> str:
    """Returns the text with E notation respelled. math-verify would read the e of 4.5e33 as Euler's number."""
    return re.sub(r"(?<![\w.])(-?\d+\.?\d*)[eE]\+?(-?\d+)\b", spelling, text)


def _respelled(text: str) -> str:
    text = re.sub(r"(?<=\d)(?:\{,\}|,\\!|\\,)\s*(?=\d{3})", "", text)
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\],;! ]|~", " ", text).strip().rstrip(".")
    text = re.sub(r"(?<=\d)\.(?=\s*/)", "", text.replace("np.", "\\"))
    return _powers_of_ten(text, r"\1 \\times 10^{\2}").strip()


def _bare(text: str) -> str:
    """Returns the text without the spacing and styling that change no meaning, for answers that no parser reads."""
    text = re.sub(r"\\(?:text|mathrm|textbf|mbox)\s*\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\(?:left|right)(?![a-z])|\s", "", re.sub(r"\\[dt]frac", r"\\frac", text))
    text = re.sub(r"\{(\w)\}", r"\1", text)
    return text.lower() if re.fullmatch(r"[A-Za-z]{2,}", text) else text


@lru_cache(maxsize=4096)
def _parsed(text: str) -> list[Any]:
    # math-verify cuts a list off at its first unit.
    text = re.sub(rf"(?<=\d)\s*{UNIT}\s*(?=,)", "", text)
    boxed = f"\\boxed{{{' '.join(text.split())}}}"
    return parse(boxed, [LatexExtractionConfig()], extraction_mode="first_match", parsing_timeout=None)


def _agree(gold: list[Any], given: list[Any]) -> bool:
    verdict = bool(verify(gold, given, timeout_seconds=None))
    if gold and given and isinstance(gold[0], sympy.Eq) and isinstance(given[0], sympy.Eq):
        verdict = verdict and _same_equation(gold[0], given[0])
        if not verdict:
            return False
    a, b = _number(gold), _number(given)
    if a is None or b is None:
        return verdict
    # math-verify rounds to six decimal places: all tiny numbers look equal to it, and equal huge ones do not.
    gap, size = abs(a.evalf(30) - b.evalf(30)), max(abs(a.evalf(30)), abs(b.evalf(30)))
    if a.has(sympy.Float) or b.has(sympy.Float):
        return bool(gap <= size * (1e-4 if verdict else 1e-13))
    return verdict and bool(gap <= size * 1e-20)


def _same_equation(gold: Any, given: Any) -> bool:
    """Returns whether two equations say the same. To math-verify, any two without real solutions do."""
    if gold.lhs.is_Symbol or given.lhs.is_Symbol:
        return True
    if gold.lhs == given.lhs:
        return _agree([gold.rhs], [given.rhs])
    try:
        return not sympy.simplify((gold.lhs - gold.rhs) / (given.lhs - given.rhs)).free_symbols
    except Exception:  # Sides that cannot be divided, such as sets, leave math-verify's verdict standing.
        return True


def _number(parsed: list[Any]) -> Any:
    """Returns the finite real number that was parsed, alone or as in `x = 3`, or else None."""
    value = parsed[0] if parsed else None
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol and isinstance(value.rhs, sympy.Expr):
        value = value.rhs
    if not isinstance(value, sympy.Expr) or value.has(sympy.UnevaluatedExpr):  # That is, a percentage.
        return None
    try:
        value = value.doit()
        return value if value.is_number and value.evalf(30).is_Number and value.evalf(30).is_finite else None
    except Exception:  # SymPy raises all sorts on the nonsense that a model can write.
        return None
