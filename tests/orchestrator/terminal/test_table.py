"""The table printer and the folding of text, on any input."""

import re

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from curricle.terminal.table import Column, columns_of, lay_out, print_table
from curricle.terminal.text import fold_cell, fold_prose, inert, one_line

TEXT = st.text("ab =/_,数é\x1b\r\n\t\x9b\u202e\udc9b", max_size=120)


@given(TEXT, st.integers(4, 60))
def test_a_folded_cell_fits_and_loses_only_spaces(text, width):
    lines = fold_cell(one_line(text), width)
    assert max(map(cell_len, lines)) <= width
    assert "".join(lines).replace(" ", "") == one_line(text).replace(" ", "")


@given(st.lists(st.tuples(TEXT, TEXT), max_size=4), st.integers(0, 30), st.integers(40, 200))
def test_a_table_fits_and_shows_each_number_whole_and_once(texts, count, width):
    numbers = [[f"{row}.{column:02}5" for row in range(len(texts))] for column in range(count)]
    columns = columns_of(["name", "note"], texts, keys=["name"])
    columns += [Column(f"d{place}", cells, numeric=True) for place, cells in enumerate(numbers)]
    lines = list(lay_out(columns, width))
    assert max(map(cell_len, lines)) <= width and all(line.isprintable() for line in lines)
    assert sorted(re.findall(r"\d\.\d+", "\n".join(lines))) == sorted(cell for cells in numbers for cell in cells)


def test_wide_characters_keep_columns_aligned(capsys):
    print_table(columns_of(["name", "n"], [["数学", 1], ["maths", 2]]))
    assert capsys.readouterr().out == "name   n\n数学   1\nmaths  2\n"


def test_ordinary_text_is_left_alone():
    text = "a\tb\r\nc 数学 é עברית \\x [bold] 👩\u200d🔬"
    assert inert(text) == text


def test_commands_and_paths_stay_whole_for_copying():
    assert fold_prose("To see it: curricle logs a/b --follow", 20) == "To see it:\n  curricle logs a/b --follow"
    assert fold_prose("in /a/very/long/path now", 10) == "in\n  /a/very/long/path\n  now"
