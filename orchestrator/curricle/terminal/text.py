"""Makes any text safe for a terminal, and folds it between words."""

import re

from rich.cells import cell_len, chop_cells

CONTROL = re.compile("(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""C0 and C1 codes, bidirectional overrides, and the surrogates that stand for a file name's undecodable bytes."""
WORD = re.compile(r"\s*(?:`curricle [^`]*`\S*|(?<=: )curricle .*|\S+)")
"""A word with the spaces before it. A command counts as one word, so that it can be copied whole."""
SYLLABLE = re.compile(r"[^/,=_]*[/,=_]|[^/,=_]+")
HANG = "  "
"""Begins each line that continues another."""


def inert(text: str) -> str:
    r"""Returns `text` with its control codes spelled out, as in `\x1b`. Tabs and line breaks stay."""
    return CONTROL.sub(_spelled, text)


def one_line(text: str) -> str:
    """Returns `text` as `inert` does, with its tabs and line breaks spelled out too."""
    return re.sub("[\t\r\n]", _spelled, inert(text))


def _spelled(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def fold_prose(text: str, width: int) -> str:
    """Returns `text`, inert and folded to `width` cells. A longer word, such as a path, stays whole for copying."""
    lines = inert(text).replace("\r\n", "\n").split("\n")
    return "\n".join(part for line in lines for part in _fill(WORD.findall(line.expandtabs()), width))


def fold_cell(text: str, width: int) -> list[str]:
    """Returns the lines of a one-line `text`, none wider than `width` cells."""
    if cell_len(text) <= width:
        return [text]
    room = max(2, width - len(HANG))
    pieces: list[str] = []
    for word in re.findall(r"\s*\S+", text):
        if cell_len(word.lstrip()) <= room and (pieces or cell_len(word) <= width):
            pieces.append(word)
        else:
            pieces += [piece for syllable in SYLLABLE.findall(word) for piece in chop_cells(syllable, room)]
    return _fill(pieces, width)


def _fill(pieces: list[str], width: int) -> list[str]:
    lines = [""]
    for piece in pieces:
        if lines[-1].strip() and cell_len(lines[-1]) + cell_len(piece) > width:
            lines.append(HANG + piece.lstrip())
        else:
            lines[-1] += piece
    return lines
