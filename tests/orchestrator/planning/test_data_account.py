"""A plan says how it read each data set, and what looks like a mistake."""

import json

import pytest
import yaml

import curricle
from curricle.cli.data_account import print_account

from tests.support.terminal import terminal

ROWS = [
    {"id": n, "question": f"{n % 5} + 1?", "answer": n % 5 + 1, "level": ["easy", "hard"][n // 6]} for n in range(9)
]
FLAT = [{"question": f"{n} + 1?", "answer": n + 1} for n in range(5)]
CHATS = [
    {"messages": [{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": "No."}]} for n in range(5)
]


@pytest.fixture
def plan(tmp_path):
    def plan(rows, dataset=None, grid=None, **base):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        base = {
            "model": "m",
            "algorithm": "grpo",
            "dataset": {"name": "file", "path": "rows.jsonl"} | (dataset or {}),
        } | base
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"base": base, "grid": grid or {"seed": [0, 1]}}))
        return curricle.plan(tmp_path / "sweep.yaml")

    return plan


def test_a_file_is_accounted_for_once(plan):
    found = plan(ROWS)
    assert found.warnings == [] and found.data == [
        {
            "path": "rows.jsonl",
            "shape": "questions with answers",
            "rows": {1: 6, 3: 3},
            "distinct": {1: 5, 3: 3},
            "used": {"question": "problem", "answer": "answer", "level": "difficulty"},
            "ignored": ("id",),
            "grader": "mathgap",
            "why": "the answers are integers",
            "notes": ("level 1 is easy, 2 is medium, 3 is hard",),
            "warnings": (),
        }
    ]


def test_sources_evaluation_files_and_benchmarks_are_accounted_for(plan, tmp_path):
    for name in "test", "exam":
        (tmp_path / f"{name}.csv").write_text(f"question,answer\n{name}?,1")
    sources = [{"name": "mine", "path": "rows.jsonl", "eval_path": "test.csv"}, {"name": "linear_depth"}]
    mixture = {"name": "mixture", "path": None, "sources": sources}
    found = plan(FLAT, mixture, eval={"benchmarks": [{"name": "exam", "path": "exam.csv", "grader": "math"}]})
    graders = [(data["path"], data["grader"]) for data in found.data]
    assert graders == [("rows.jsonl", "mathgap"), ("test.csv", "mathgap"), ("exam.csv", "math")]


@pytest.mark.parametrize("levels", [2, 40])
def test_the_account_is_whole_and_inert_at_80_columns(plan, levels):
    unread = {f"unread_column_{n}": 0 for n in range(8)} | {"\x1b[31m": 0}
    (data,) = plan([row | unread | {"level": level} for level in range(levels) for row in FLAT]).data
    with terminal(80) as screen:
        print_account(data)
    assert max(map(len, screen.text.splitlines())) <= 80
    words = " ".join(screen.text.split())
    assert "unread_column_7, \\x1b[31m" in words and "grader mathgap, since the answers are integers" in words
    assert ("level 1 5 rows, 5 distinct problems" if levels == 2 else "39:5/5") in words


def test_curricula_on_one_level_are_warned_of(plan):
    grid, rated = {"curriculum": ["standard", "up_to_diff", "adarft"]}, [row | {"rating": 2} for row in FLAT]
    (warning,) = plan(rated, grid=grid).warnings
    assert "one level, so the curricula standard, up_to_diff draw" in warning and "rating is read as a" in warning
    assert plan(ROWS, grid=grid).warnings == plan(rated, grid={"curriculum": ["standard", "adarft"]}).warnings == []
    assert "Train on more levels" in plan(ROWS, {"train_levels": 1}, grid).warnings[0]


@pytest.mark.parametrize(
    ("rows", "dataset", "message"),
    [
        (FLAT[:1] * 5, {}, "no results: no level has two distinct problems"),
        (FLAT, {"holdout": 0}, "no results: nothing is held out"),
        (ROWS[:7], {}, "empty at level 3"),
    ],
)
def test_an_empty_evaluation_set_is_warned_of(plan, rows, dataset, message):
    (warning,) = plan(rows, dataset).warnings
    assert message in warning


@pytest.mark.parametrize("key", ["system", "template", "prefill"])
def test_a_backslash_that_yaml_took_for_an_escape_is_warned_of(plan, key):
    (warning,) = plan(FLAT, prompt={key: "{problem} Use \boxed."}).warnings
    assert warning.startswith(f"prompt.{key} has the control character U+0008, which is what \\b becomes")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "2 \times 3?"}, "with the control character U+0009"),
        ({"answer": "\frac{1}{2}"}, "with the control character U+000C"),
        ({"answer": '["\\frac{1}{2}"]'}, "with the control character U+000C"),
        ({"prompt": [{"role": "system", "content": "Add."}, {"role": "user", "content": ""}]}, "with an empty turn"),
        ({"answer": [2, 3]}, "whose answer lists different numbers"),
        (
            {"prompt": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "\\boxed{1}"}]},
            "whose prompt",
        ),
    ],
)
def test_doubtful_rows_are_counted_and_the_first_is_named(plan, row, message):
    tabbed = {"question": "Indented:\n\tx = 1", "answer": 1}
    (warning,) = plan([tabbed, FLAT[0] | row, FLAT[1] | row, FLAT[2]], {"grader": "math"}).warnings
    assert warning.startswith(f"rows.jsonl: 2 rows {message}") and warning.endswith("(first: line 2)")


def test_data_without_a_grader_is_for_sft_alone(plan):
    assert plan(CHATS, algorithm="sft").data[0]["grader"] == "none"
    with pytest.raises(curricle.InputError, match="grpo needs graded answers"):
        plan(CHATS)
