"""Whether two formulas have the same value. They are read by math-verify's parser, and compared in SymPy.

Nothing here has a time limit. `GraderSandbox` supplies one, since arithmetic on huge integers cannot be interrupted.
"""

import random
import re
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
from sympy.core.function import AppliedUndef

from curricle_datasets.graders.spelling import DOTS, THOUSANDS

ABSOLUTE, RELATIVE = 5e-7, 1e-4
"""How near a decimal must be to the value that it rounds. Both hold, so that 0 does not pass for 1e-27."""

# As math-verify sets it up, the parser drops a last letter as a unit, and reads R as r.
_NORMALIZATION = NormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_FOR_THE_PARSER = [
    (r"(?<![\w.^_}])(\d+) ?\\frac ?(?:\{(\d+)\}|(\d)) ?(?:\{(\d+)\}|(\d))", r"(\1 + \\frac{\2\3}{\4\5})"),
    (r"(\\sqrt|\^) ?(\((?:[^()]|\([^()]*\))*\))", r"\1{\2}"),
    (r"\^ ?(-\d+(?:\.\d+)?)", r"^{\1}"),
    (r"(?<![\])}])\^(?:T|\{T\})", "^{(T)}"),  # No transpose, which it would drop.
    (r"\\pi ?\(", r"{\\pi}("),
    (r"'|\^\{?\\prime\}?", "_{prime}"),
    (r"\\text\{ ?([a-zA-Z]) ?\}", r" \1"),
    (r"(?<![\\a-zA-Z])[A-Z]{3,}(?![^{]*\})", r"\\text{\g<0>}"),  # A name, whose letters keep their order.
    (r"(\d+(?:\.\d+)?) ?\^\\circ", r"(\1 \\pi / 180)"),
]
_CROSS_PRODUCT = r"\\(?:vec|mathbf|hat|overrightarrow) ?\{\w+\} ?\\times"
_UNREAD = re.compile(rf"{DOTS.pattern}|\d \d|[\"<>=]|\\approx|\\pmod|!!|[\d)]_|\.\d*\.|\|{{5}}|{_CROSS_PRODUCT}")
"""What the parser would skip, misread or never finish."""
_CALCULUS = re.compile(r"\\int|\\frac\{d[^{}]*\}\{d")
_UNWORKED = re.compile(r"\\(?:int|sum|prod|lim)(?![a-z])")
_STEPWISE = (sympy.floor, sympy.ceiling, sympy.Mod, sympy.Max, sympy.Min, sympy.Piecewise, AppliedUndef, sympy.Sum)
"""Functions on which agreement at a few points proves nothing."""
_RANGES = ((0.1, 0.9), (1.1, 3), (11, 29), (-3, -0.1), (-29, -11), (-3, 3), (-3, 3))


def _or_false(compare: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(compare)
    def guarded(*arguments: object) -> bool:
        try:
            return bool(compare(*arguments))
        except Exception:  # The parser and SymPy raise all sorts on the nonsense that a model can write.
            return False

    return guarded


@_or_false
def same_value(gold: str, given: str) -> bool:
    """Returns whether two respelled formulas are the same number, expression, matrix or set."""
    if _UNWORKED.search(given) and not _UNWORKED.search(gold):
        return False  # It may be the question itself.
    ours, theirs = _parsed(gold), _parsed(given)
    if isinstance(ours, sympy.Set) or isinstance(theirs, sympy.Set):
        both = isinstance(ours, sympy.Set) and isinstance(theirs, sympy.Set)
        return both and ours.doit().symmetric_difference(theirs.doit()).is_empty
    if ours.is_Matrix != theirs.is_Matrix:
        return False
    if ours.is_Matrix:
        ours, theirs = sympy.Matrix(ours.doit()), sympy.Matrix(theirs.doit())
        return ours.shape == theirs.shape and all(map(_equal, ours, theirs))
    return _equal(ours, theirs)


@_or_false
def proportional(gold: list[str], given: list[str], positively: bool) -> bool:
    """Returns whether the left side minus the right, of each of two relations, differs only by a constant factor."""
    ours, theirs = _comparable(*(_parsed(left) - _parsed(right) for left, right in (gold, given)))
    if ours == 0 or theirs == 0 or not ours.free_symbols:
        return False
    factor = sympy.simplify(ours / theirs)
    return factor.is_number and factor.is_finite and factor != 0 and (not positively or factor > 0)


@_or_false
def exceeds_one(value: str) -> bool:
    """Returns whether a formula is a number above 1 in size."""
    return bool(abs(_parsed(value).doit()) > 1)


class _Parser(_Latex2Sympy):
    """The parser, without its mixed numbers. It takes any whole number before a rational for one, so 2(3) is 5."""

    def convert_postfix_list(self, arr: list[Any], i: int = 0) -> Any:
        product = super().convert_postfix_list(arr, i)
        if i + 1 < len(arr) and isinstance(product, sympy.Rational):
            return self.convert_postfix(arr[i]) * self.convert_postfix_list(arr, i + 1)
        return product


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    text = THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    if re.fullmatch(r"[-+]?\d+", text):
        return sympy.Integer(text)
    if _UNREAD.search(re.sub(r"_\{[^{}]*\}|\\frac ?\d \d|[_^]\d", " x", text)):
        raise ValueError(text)
    for pattern, replacement in _FOR_THE_PARSER:
        text = re.sub(pattern, replacement, text)
    if not _CALCULUS.search(text):  # Elsewhere `d x` is a product.
        text = re.sub(
            r"\\\\|\\(?:text|begin\{array\}|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|(d)",
            lambda m: "{d}" if m[1] else m[0],
            text,
        )
    return _Parser(is_real=True, config=_CONVERSION).parse(normalize_latex(text, _NORMALIZATION))


def _comparable(*formulas: Any) -> list[Any]:
    """Returns formulas worked out, with exact decimals, the imaginary unit, and `n(n - 1)` as a product."""
    variables = {symbol.name: symbol for formula in formulas for symbol in formula.free_symbols}
    exact = []
    for formula in formulas:
        formula = formula.replace(
            lambda part: isinstance(part, AppliedUndef) and len(part.args) == 1 and part.name in variables,
            lambda part: variables[part.name] * part.args[0],
        )
        formula = formula.replace(_is_odd_root_of_negative, lambda part: -((-part.base) ** part.exp))
        known = {part: sympy.Symbol(str(part)) for part in formula.atoms(sympy.Derivative)}
        known |= {number: sympy.Rational(str(number)) for number in formula.atoms(sympy.Float)}
        known |= {symbol: sympy.I for symbol in formula.free_symbols if symbol.name == "i"}
        exact.append(formula.xreplace(known).doit())
    return exact


def _is_odd_root_of_negative(part: Any) -> bool:
    return bool(part.is_Pow and part.base.is_negative and (1 / part.exp.doit()).is_odd)


def _equal(gold: Any, given: Any) -> bool:
    ours, theirs = _comparable(gold, given)
    if any(own.has(sympy.nan, sympy.zoo) for own in (ours, theirs)):
        return False
    gap = ours - theirs
    if ours == theirs or gap == 0:
        return True
    if ours.is_number and theirs.is_number:
        if gold.has(sympy.Float) or given.has(sympy.Float):
            short = ours.is_Rational and (ours * 10**5).is_Integer  # Such a gold needs no rounding.
            return bool(abs(gap.evalf(30)) <= min(ABSOLUTE, (1e-14 if short else RELATIVE) * abs(ours.evalf(30))))
        return _vanishes(gap, {})
    if gap.has(*_STEPWISE, sympy.Integral, sympy.Product, sympy.Limit):
        return bool(sympy.simplify(gap) == 0)
    symbols, draw = sorted(ours.free_symbols | theirs.free_symbols, key=str), random.Random(0)
    for low, high in _RANGES:
        point = {symbol: sympy.Rational(draw.uniform(low, high)) for symbol in symbols}
        # Where neither is real, as for roots of a negative number, a school's answer does not apply.
        if not _vanishes(gap, point) and (
            low > 0 or gap.has(sympy.I) or _is_real(ours, point) or _is_real(theirs, point)
        ):
            return False
    return True


def _is_real(formula: Any, point: dict[Any, Any]) -> bool:
    return bool(formula.evalf(15, subs=point, chop=True).is_real)


def _vanishes(gap: Any, point: dict[Any, Any]) -> bool:
    """Returns whether a difference is zero. Rounding errors shrink as precision grows, and a true gap does not."""
    if gap.is_Rational:
        return bool(gap == 0)
    coarse, fine = (
        abs(gap.xreplace({symbol: sympy.Float(value, digits) for symbol, value in point.items()}).evalf(digits))
        for digits in (60, 200)
    )
    return bool(fine == 0 or (fine < 1e-60 and (coarse == 0 or fine < coarse * 1e-60)))
