"""The text of a mathematical answer: one spelling for each thing, and the parts into which it splits."""

import re
from collections.abc import Callable
from fractions import Fraction

TEXT = r"\\text\{([^{}]*)\}"
"""Text within a formula, as `respelled` writes it."""
THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
DOTS = re.compile(r"\\[lc]?dots|\.\.\.")

_COMMANDS = (
    "\u00d7times ·cdot ÷div πpi ∞infty ≤le ≥ge ≠ne ±pm ≈approx ∈in \u222acup …ldots ∅emptyset "
    "θtheta \u03b1alpha βbeta λlambda ωomega"
)
_SIGNS = str.maketrans(
    dict(zip("\u2212\u2013\uff0c\uff08\uff09\uff1a\uff05\u00a0\u202f\u2009", "--,():%   ", strict=True))
    | {sign: f"\\{command} " for sign, command in re.findall(r"(\S)(\w+)", _COMMANDS)}
    | {"°": r"^\circ ", "½": r"\frac{1}{2}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}", "√": r"\sqrt"}
    | {chr(0xFF10 + digit): str(digit) for digit in range(10)}
)
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SCALES = {"hundred": "100", "thousand": "10^{3}", "million": "10^{6}", "billion": "10^{9}", "trillion": "10^{12}"}
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^\*\*(.+?)\*\*|^`(.+)`$", r"\1\2"),
    (r"\*\*", "^"),
    (r"\\\\(?=[a-zA-Z]{2})(?!.*\\end)", r"\\"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\,)\s*(?=\d{3}(?!\d))", ""),
    (r"\{,\}", ","),
    (r"\\(?:displaystyle|left|right|[bB]igg?[lr]?)(?![a-zA-Z])|\\!|\\(?:boxed|fbox)(?=\{)", ""),
    (r"(?<!\\)(?:\$|\\[()\[\],;: ])|~|\\q?quad", " "),
    (r"\s+", " "),
    (r"\\sqrt ?(\d+(?:\.\d+)?)", r"\\sqrt{\1}"),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\([lgn]e)q(?:slant)?(?![a-zA-Z])", r"\\\1"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?<= )!=", r"\\ne "),
    (r"\\lt(?![a-zA-Z])", "<"),
    (r"\\gt(?![a-zA-Z])", ">"),
    (r"\\varnothing", r"\\emptyset"),
    (r"\\?%", "%"),
    (r"\^ ?\{ ?\\circ ?\}|\\degree", r"^\\circ "),
    (r"\\(?:text(?:bf|rm|it|sf|tt|normal)?|mathrm|mathit|mbox) ?\{|\{\\rm ", r"\\text{"),
    (r"\\mathbf ?\{([-\d., ]+)\}", r"\1"),
    (r"\\text\{ ?([eij]|[-+]?\d[\d.,/]*%?) ?\}", r" \1"),
    (r"\\text\{ ?(,?) ?(and|or|) ?\}", r"\1 \2 "),
    (r"(?<=[\d} ])(?:\\text\{ ?per ?cent ?\}|per ?cent\b)", "%"),
    (r"(?<=\d)\.(?= ?/)", ""),
    (r"^(\d+) ?(?:\^\{?)?(?:\\text\{)?(?:st|nd|rd|th)\}*$", r"\1"),
    (r"(?<![\\a-zA-Z])(?:np\.|math\.)?(sqrt|pi|(?:arc)?(?:sin|cos|tan)|ln|log|exp)(?![a-zA-Z])", r"\\\1"),
    (r"(?<![\\a-zA-Z])(?:[iI]nfinity|inf)\b", r"\\infty"),
    (r"(?<![\w.])(\d+\.?\d*)[eE]\+?(-?\d+)\b", r"\1 \\times 10^{\2}"),
    (r"^ ?(-?[1-9]\d{0,2})((?: \d{3})+) ?$", lambda m: m[1] + m[2].replace(" ", "")),
    (r"(?<![\w.^_/}])(\d+) (\d+)/(\d+)(?![\d.^])", r"\1\\frac{\2}{\3}"),
    (r"(?<![\d.])(\d{0,20})\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}", lambda m: _recurring(*m.groups())),
    (
        rf"(?<=\d) ?(\\text\{{ ?)?({'|'.join(_SCALES)})\b",
        lambda m: rf" \times {_SCALES[m[2]]} {m[1] or ''}",
    ),
    (r"\\text\{ ?\}", ""),
]
_NESTING = re.compile(r"\\(?:begin|langle|[{])|[({\[]|(?P<closes>\\(?:end|rangle|[}])|[)}\]])")


def respelled(text: str) -> str:
    """Returns an answer in plain LaTeX, without delimiters, spacing or a full stop."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda m: f"^{{{m[0].translate(_RAISED)}}}", text.strip())
    text = re.sub(r"√(\d+)", r"\\sqrt{\1}", text).translate(_SIGNS)
    for pattern, replacement in _RULES:
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"(?<!\.)[.。]$", "", " ".join(text.split())).strip()
    # A whole answer that is set as text is read as if it were not.
    whole = re.fullmatch(TEXT, text)
    return respelled(whole[1]) if whole else text


def _recurring(whole: str, fixed: str, repeated: str) -> str:
    value = (int(whole + fixed or "0") + Fraction(int(repeated), 10 ** len(repeated) - 1)) / 10 ** len(fixed)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def bare(text: str) -> str:
    """Returns a respelled answer without the spaces, braces and styling that change no meaning."""
    text = re.sub(r"(?<![\d ]) | (?!\d)", "", " ".join(re.sub(TEXT, r"\1", text).split()))
    return re.sub(r"(?<=[\^_])\{(\w)\}(?!\d)", r"\1", text)


def split(text: str, separator: str) -> list[str]:
    """Returns the parts of a text between those separators that are outside all brackets.

    As with `re.split`, a separator that is a group is returned too.
    """
    parts, start, depth, read = [], 0, 0, 0
    for found in re.finditer(separator, text):
        depth += sum(-1 if sign["closes"] else 1 for sign in _NESTING.finditer(text, read, found.start()))
        read = found.start()
        if depth == 0:
            parts += [text[start : found.start()].strip(), *found.groups()]
            start = found.end()
    return [*parts, text[start:].strip()]


def enclosed(text: str) -> tuple[str, str] | None:
    """Returns the pair of brackets that encloses a whole text, such as `[)`, and what is inside them. Else None."""
    signs, depth = list(_NESTING.finditer(text)), 0
    for sign in signs:
        depth += -1 if sign["closes"] else 1
        if depth <= 0:
            whole = signs[0].start() == 0 and sign.end() == len(text) and depth == 0
            return (signs[0][0] + sign[0], text[signs[0].end() : sign.start()].strip()) if whole else None
    return None


def ungrouped(text: str) -> str:
    """Returns a text without the commas that group thousands. Alone in brackets, `(12,102)` is still a pair."""

    def joined(number: re.Match[str]) -> str:
        before, after = text[: number.start()], text[number.end() :]
        inside = len(re.findall(r"[(\[]|\\\{", before)) > len(re.findall(r"[)\]]|\\\}", before))
        return number[0] if inside and ", " not in before + after[:2] else number[0].replace(",", "")

    return THOUSANDS.sub(joined, text)
