"""Commands that start no cluster."""

import json
import sys

import pytest

import curricle
from curricle.cli import main
from curricle.redaction import redact


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["curricle", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        said = capsys.readouterr()
        assert exit.value.code == status, said.err
        return said

    return run


def test_plan_prints_json_with_the_saving_from_shared_steps(cli):
    plan = json.loads(cli("plan", "quickstart", "--json").out)
    assert {"id", "name", "config", "steps"} <= plan["trials"][0].keys()
    assert (plan["steps_total"], plan["steps_to_run"]) == (96, 88)
    assert json.loads(cli("plan", "quickstart", "--json", "--no-share").out)["steps_to_run"] == 96


def test_plan_shows_a_rendered_prompt(cli, tiny):
    shown = cli("plan", "quickstart", f"base.model={tiny}", "--show-prompt").out
    assert "<turn>user\nSolve the problem." in shown and "assistant\n<think>\n--- SFT target" in shown
    assert shown == curricle.show_prompt("quickstart", [f"base.model={tiny}"]) + "\n"


def test_data_saves_the_same_images_from_python(cli, tmp_path):
    row = json.loads(cli("data", "find_control", "--level", 1, "-n", 1, "--images", "a").out)
    (problem,) = curricle.data("find_control", 1, 1, images=tmp_path / "b")
    assert (tmp_path / row["image"]).read_bytes() == (tmp_path / "b" / f"{problem.image.key}.png").read_bytes()


def test_plan_forecasts_shares_disk_and_schedule_without_a_cluster(cli, tiny):
    arguments = ("plan", "quickstart", f"base.model={tiny}", "--gpus", "1x80GB")
    forecast = json.loads(cli(*arguments, "--json").out)["forecast"]
    assert {job["gpus"] for job in forecast["jobs"]} == {0.25}
    (trunk,) = [job for job in forecast["jobs"] if job["steps"] == [0, 8]]
    assert [job["start"] for job in forecast["jobs"] if job["steps"] == [8, 24]] == [trunk["end"]] * 2
    adapter = 2 * 32 * (7 * 32 + 2 * 6 * 32 + 3 * 64)
    assert forecast["disk_gb"] * 2**30 == 4 * 12 * adapter and "GB at the end" in cli(*arguments).out


def test_generated_problems_score_full_marks_with_their_own_traces(cli, tmp_path):
    rows = [json.loads(line) for line in cli("data", "LinearDepth", "--level", 100, "-n", 3).out.splitlines()]
    assert [(list(row), row["difficulty"]) for row in rows] == [(["problem", "trace", "answer", "difficulty"], 100)] * 3
    graded = [
        {"completion": f"{r['trace']}</think><answer>{r['answer']}</answer>", "answer": r["answer"]} for r in rows
    ]
    graded[1]["truncated"], graded[2]["completion"] = True, ""
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, graded)))
    scores = [json.loads(line) for line in cli("score", "linear_depth", "in.jsonl").out.splitlines()]
    assert [(s["correct"], s["format_ok"], s["reward"]) for s in scores] == [
        (True, True, 6),
        (True, True, -2),
        (False, False, 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "nope.yaml"), "no such sweep file. The ready sweeps are"),
        (("run", "quickstart", "base.train.lr=fast"), "train.lr cannot be 'fast'"),
        (("run", "quickstart", "--time-limit", "soon"), "expected a duration"),
        (("run", "quickstart", "--where", "seed=9"), "matches no trial"),
        (("run", "quickstart", "--out", "mine"), "holds other files"),
        (("status", "mine"), "is not a sweep folder"),
        (("resume", "missing"), "is not a sweep folder"),
        (("data", "linear_dept", "--level", 1), "Did you mean 'linear_depth'"),
        (("score", "math", "missing.jsonl"), "missing.jsonl"),
        (("score", "linear_depth", "mine/notes.jsonl"), "line 1"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, tmp_path, arguments, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.jsonl").write_text('{"answer": 1}')
    said = cli(*arguments, status=2)
    assert message in said.err and not said.out
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes.jsonl"]


@pytest.mark.parametrize(
    ("uri", "safe"),
    [
        ("postgresql://me:p@ss:w/rd@db:5432/runs", "postgresql://me@db:5432/runs"),
        ("postgresql://me@/runs?host=/run/pg&password=x", "postgresql://me@/runs?host=/run/pg"),
        ("https://token:x-oauth@host", "https://host"),
        ("https://token@host/path", "https://host/path"),
        ("https://host:8080/path?key=secret", "https://host:8080/path"),
        ("sqlite:////data/runs.db", "sqlite:////data/runs.db"),
    ],
)
def test_credentials_are_taken_out_of_uris(uri, safe):
    assert redact(f"cannot reach {uri} today") == f"cannot reach {safe} today"
