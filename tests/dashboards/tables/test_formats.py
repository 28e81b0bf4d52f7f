import csv
import json
import shutil
import subprocess

import openpyxl
import pyarrow.parquet as pq
import pytest

from curricle_dashboards.columns import KEY, RATE, from_rows, with_bounds
from curricle_dashboards.figures.palette import style
from curricle_dashboards.tables.formats import write

NAMES = [
    "<script>alert(1)</script>",
    "=SUM(A1)",
    "a_b 100% | c",
    "[1] \\input{x} $&#^~",
    "*two\r\nlines\x00 \u6570\u5b66 \xe9",
    "@x",
    "-5",
]


def written(path):
    rows = [
        {"model": "m", "=name": name, "score": index / 10, "score_low": -0.01, "score_high": 0.9}
        for index, name in enumerate(NAMES)
    ]
    write(from_rows(rows, {"model": KEY, "=name": KEY} | with_bounds("score", {**RATE, "best": "max"})), path)
    return path


def test_parquet_and_json_lines_keep_text_exactly(tmp_path):
    assert pq.read_table(written(tmp_path / "t.parquet"))["=name"].to_pylist() == NAMES
    assert [json.loads(line)["=name"] for line in written(tmp_path / "t.jsonl").read_text().splitlines()] == NAMES


def test_csv_marks_formulas_as_text_and_leaves_the_rest(tmp_path):
    with written(tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=name"] for row in rows] == [f"'{name}" if name[0] in "=@" else name for name in NAMES]
    assert rows[0]["score_low"] == "-0.01"


def test_a_sheet_has_no_formulas(tmp_path):
    sheet = openpyxl.load_workbook(written(tmp_path / "t.xlsx")).active
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    assert (sheet["B3"].value, sheet["C3"].value) == ("=SUM(A1)", 0.1)


def test_markdown_keeps_its_shape_and_bolds_the_best(tmp_path):
    text = written(tmp_path / "t.md").read_text(encoding="utf-8")
    assert [line.replace("\\|", "").count("|") for line in text.splitlines()] == [4] * (len(NAMES) + 2)
    assert "<script" not in text
    assert "**60.0** [-1.0, 90.0]" in text
    assert text.count("**") == 2


def test_a_name_cannot_reverse_the_figures_beside_it(tmp_path):
    write(from_rows([{"name": "a\u202e", "score": 0.12}], {"name": KEY, "score": RATE}), tmp_path / "t.md")
    assert "| a\ufffd | 12.0 |" in (tmp_path / "t.md").read_text(encoding="utf-8")


def test_latex_escapes_names_and_bolds_the_best(tmp_path):
    text = written(tmp_path / "t.tex").read_text(encoding="utf-8")
    assert r"a\_b 100\% \textbar{} c" in text
    assert r"\input" not in text
    assert text.count(r"\textbf") == text.count(r"\textbf{60.0}") == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    written(tmp_path / "t.tex")
    (tmp_path / "p.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "p.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_a_curriculum_has_one_colour_in_every_sweep_and_shares_it_with_no_other():
    values = ["mine", "up_to_diff", "yours", "standard"]
    assert style("curriculum", "up_to_diff", values) == style("curriculum", "up_to_diff", ["up_to_diff"])
    assert len({style("curriculum", value, values)[0] for value in values}) == 4
    assert len({style("train.lr", value, range(12))[0] for value in range(12)}) == 12
