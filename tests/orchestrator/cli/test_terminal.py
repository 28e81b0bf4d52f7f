"""Every command, as a person sees it on a terminal."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import typer
from rich.console import ConsoleDimensions

import curricle
from curricle.api.summary import print_summary
from curricle.cli import app, main
from curricle.execution.progress import Progress
from curricle.jobs.replies import Ended, Printed, Started, parse_reply
from curricle.jobs.request import REQUEST
from curricle.terminal.messages import echo
from curricle_trainers.runtime import Heartbeat

from tests.orchestrator.jobs.dashboard import serve
from tests.support.ports import free_port
from tests.support.study import Study
from tests.support.synthetic import BASE, build
from tests.support.terminal import ROWS, call, spawn, terminal

COMMANDS = sorted(typer.main.get_command(app).commands)
CODES = "\x1b]0;owned\x07\x1b[2J\x9b1A\r\u202e[bold]x[/]"
SPELLED = r"\x1b]0;owned\x07\x1b[2J\x9b1A\r\u202e[bold]x[/]"
BENCHMARKS = [
    "aime24",
    "college_math",
    "amc23",
    "math500",
    "gsm8k",
    "minerva",
    "olympiadbench",
    "arc_challenge",
    "gpqa_diamond",
]
LONG = "a long label for the one method that this study is about, which goes on 数学推理课程 and on"

covered = set()
widths = pytest.mark.parametrize("columns", [80, 160])


def covers(*commands):
    covered.update(commands)
    return lambda test: test


def test_every_command_has_a_test_on_a_terminal():
    assert sorted(covered) == COMMANDS


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Short relative paths, since a long path is left to run off the edge so that it can be copied."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def head():
    with serve() as server:
        yield server


def readable(columns, *arguments, status=0):
    screen = call(columns, *arguments, status=status)
    screen.assert_readable()
    return screen


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Made-up results on 18 levels and 9 benchmarks. One seed of PPO has failed, and it has its own learning rate."""

    def fails(trial):
        return trial.config["algorithm"]["name"] == "ppo" and trial.config["seed"]

    return build(
        tmp_path_factory.mktemp("wide") / "out",
        {"algorithm": ["grpo", "ppo"], "curriculum": ["standard", "single_diff_inc"], "seed": [0, 1]},
        {"dataset": BASE["dataset"] | {"eval_levels": "1-18", "eval_size": 2}}
        | {"eval": {"benchmarks": [{"name": name, "size": 2} for name in BENCHMARKS]}},
        reached=lambda trial: 2 if fails(trial) else None,
        failed=lambda trial: fails(trial) and f"boom {CODES}",
        text=f"first line\nsecond {CODES}",
        rules=[
            {"when": {"algorithm": "ppo"}, "set": {"train.lr": 1e-5}},
            {"when": {"algorithm": "grpo", "curriculum": "single_diff_inc"}, "set": {"label": LONG}},
        ],
    ).root


@pytest.fixture
def out(wide, tmp_path):
    (tmp_path / "out").symlink_to(wide)
    return "out"


@pytest.fixture(scope="module")
def ran(tmp_path_factory, tiny):
    """A real run of two tiny trials, and its screen."""
    root = tmp_path_factory.mktemp("ran")
    grid = [{"seed": [0], "label": [f"a{CODES}"]}, {"seed": [1], "label": ["b"]}]
    study = Study(root, tiny, {"algorithm": "sft", "train.max_steps": 2}, grid)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        return study, spawn(80, "run", "sweep.yaml", "--out", "out", "--cpus", 1)


@widths
def test_help_is_whole(columns):
    listing = readable(columns, "--help").text
    assert all(re.search(rf"^  {name} .*[^.]\.$", listing, re.MULTILINE) for name in COMMANDS), listing
    for name in COMMANDS:
        assert readable(columns, name, "--help").text.startswith(f"Usage: curricle {name}")


@widths
@pytest.mark.parametrize(
    "arguments", [("plan", CODES), ("status", CODES), ("status", "a", CODES), ("ui", f"--{CODES}")]
)
def test_errors_spell_out_control_codes(columns, arguments):
    screen = call(columns, *arguments, status=2)
    screen.overflowed.clear()  # the parser's own errors are not folded
    screen.assert_readable()
    assert "owned" in screen.text


def test_a_long_error_is_folded_between_words(capsys):
    with pytest.raises(SystemExit):
        main(["plan", "nope.yaml"])
    (line,) = capsys.readouterr().err.splitlines()
    assert len(line) > 80 and readable(80, "plan", "nope.yaml", status=2).prose == line


def test_a_traceback_cannot_send_control_codes(tmp_path):
    (tmp_path / "odd.py").write_text(
        f"import logging, warnings\nprint({CODES!r})\nwarnings.warn({CODES!r})\n"
        f"logging.getLogger('odd').warning({CODES!r})\nraise BaseException({CODES!r})"
    )
    screen = spawn(160, "data", "odd", "--level", 1, "--plugin", "odd.py", status=1)
    assert b"\x1b" not in screen.sent and screen.text.count(SPELLED) >= 4


@covers("plan")
@widths
def test_plan(columns, out, wide, tiny):
    assert "4 trials, 96 steps" in readable(columns, "plan", "quickstart").text
    changed = readable(columns, "plan", wide.with_suffix(".yaml"), "base.train.batch_size=2", "--out", out)
    assert changed.text.count("superseded: train.batch_size") == 8
    local = ("plan", "quickstart", f"base.model={tiny}")
    forecast = readable(columns, *local, "--gpus", "1x80GB").text
    assert re.search(r"^sft\+lora .* 1/4 ", forecast, re.MULTILINE) and "GPU-hours" in forecast
    prompt = readable(columns, *local, "--show-prompt", "base.prompt.system=" + json.dumps(CODES))
    assert SPELLED in prompt.text and "--- SFT target ---" in prompt.text
    assert json.loads(call(1000, "plan", "quickstart", "--json").text)["steps_total"] == 96


def test_hundreds_of_rows_are_fitted_like_a_few():
    seeds = f"grid.seed={list(range(51))}"
    screen = readable(80, "plan", "quickstart", seeds, "base.label=" + "数学" * 20)
    assert len(re.findall(r"^[0-9a-f]{12}  .* 24$", screen.text, re.MULTILINE)) == 204


@covers("status")
@widths
def test_status(columns, out):
    screen = readable(columns, "status", out)
    for trial in curricle.status(out):
        assert re.search(rf"^{trial.id}  .* {trial.state} +{trial.step}/4$", screen.text, re.MULTILINE)
    assert "6 done, 2 failed" in screen.text and screen.text.count(f"boom {SPELLED}") == 2


@covers("init", "schema")
@widths
def test_a_first_file(columns):
    assert re.fullmatch(r"curricle \d+\.\d+\.\d+", readable(columns, "--version").text)
    assert readable(columns, "init", "a b.yaml").prose.endswith("curricle plan 'a b.yaml'")
    assert "6 trials" in readable(columns, "plan", "a b.yaml").text
    assert "exists already" in readable(columns, "init", "a b.yaml", status=2).prose
    with pytest.MonkeyPatch.context() as patch:  # the emulator would take seconds over all of it
        patch.setattr(curricle, "schema", lambda: {"title": "A"})
        assert json.loads(readable(columns, "schema").text) == {"title": "A"}


@widths
def test_watching_keeps_to_the_screen_and_ends_with_the_run(columns, out, monkeypatch):
    ended = curricle.status(out)
    running = [replace(trial, state="running", step=1, seconds_left=700.0, reward=0.25) for trial in ended * 5]
    answers = iter([running, running, ended])
    monkeypatch.setattr(curricle, "on_cluster", lambda *_: lambda *_, **__: next(answers))
    monkeypatch.setattr("curricle.cli.status.WATCH_SECONDS", 0)
    monkeypatch.setattr("rich.console.Console.size", ConsoleDimensions(columns, ROWS))  # it would ask pytest's streams
    screen = call(columns, "status", out, "--watch")
    screen.assert_readable(live=True)
    assert re.search(r"running +1/4 +0.250 .*about 12 min left in the run \(\d+ not shown", screen.sent.decode(), re.S)
    assert "running" not in screen.text and "6 done, 2 failed" in screen.text
    assert f"{ended[0].accuracy['in_dist']:.1%}" in screen.text


def figures_by_column(text):
    """Reads a summary's parts back into one list of figures for each column."""
    found = {}
    for line in text.splitlines():
        if line.split()[:1] == ["step"]:
            names = line.split()[1:]
        elif re.search(r"  \d(/4)?  ", line):
            for name, figure in zip(names, line.split()[-len(names) :], strict=True):
                found.setdefault(name, []).append(figure)
    return found


@pytest.mark.parametrize("columns", [60, 80, 160])
def test_a_wide_summary_is_split_and_keeps_every_figure(columns, out, capsys):
    ids = [trial.id for trial in curricle.status(out)]
    print_summary(out, ids)
    whole = figures_by_column(capsys.readouterr().out)
    with terminal(columns) as screen:
        print_summary(out, ids)
    screen.assert_readable()
    assert {"d18", "ood", *BENCHMARKS} <= whole.keys() and figures_by_column(screen.text) == whole
    assert re.search("in_dist +ood +gap", screen.text)


@covers("compare")
@widths
def test_compare_keeps_each_difference_on_one_line_with_its_caveats(columns, out, capsys):
    arguments = ["compare", out, "--baseline", "algorithm=grpo", "--on", "ood", "--on", "olympiadbench"]
    with pytest.raises(SystemExit):
        main(arguments)
    header, *rows = capsys.readouterr().out.split("\n\n")[0].splitlines()
    screen = readable(columns, *arguments)
    shown = [line for line in screen.text.splitlines() if re.search(r"\[.*, .*\]", line)]
    notes = dict(re.findall(r"^(\[\d+\]) (.*)", screen.text, re.MULTILINE))
    assert len(shown) == len(rows) == 4
    for line, row in zip(shown, rows, strict=True):
        assert re.search(r"\S+ \[.*?\]", row)[0] in line and re.search("noise|higher|lower|unconfirmed", line)
        caveats = " ".join(notes[mark] for mark in re.findall(r"\[\d+\]", line))
        assert all(caveat in caveats for caveat in ("one seed only", "missing: 1 failed", "also_differs: "))
    for name in header.split():
        assert re.search(rf"\b{name}\b", screen.text), name
    assert ("add `-o table.csv`" in screen.prose) == (columns == 80)


@covers("export")
@widths
@pytest.mark.parametrize("table", ["levels", "summary", "benchmarks", "training"])
def test_export_shows_every_column(columns, out, table):
    screen = readable(columns, "export", out, "--table", table, "--where", "algorithm=ppo", "--step", "final")
    found = curricle.export(out, table, where=["algorithm=ppo"], step="final")
    for name in found.column_names:
        if found[name].null_count < len(found) and not name.endswith(("_low", "_high")):
            assert re.search(rf"\b{name}\b", screen.text), name


def test_export_says_when_it_shows_no_rows_or_only_some(out, monkeypatch):
    empty = build("empty", {"seed": [0]}, reached=lambda trial: -1).root
    assert readable(80, "export", empty).text == "The table has no rows."
    monkeypatch.setattr("curricle.cli.condensing.MAX_ROWS", 3)
    screen = readable(80, "export", out, "--table", "samples")
    assert screen.text.count(f"completion: first line\n  second {SPELLED}") == 3
    assert f"the first 3 of {len(curricle.export(out, 'samples'))} rows" in screen.prose


def test_a_pipe_gets_the_exact_data(out, capsys):
    with pytest.raises(SystemExit):
        main(["export", out, "--table", "samples"])
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out, newline=""))
    assert {row["completion"] for row in rows} == {f"first line\nsecond {CODES}"}
    with pytest.raises(SystemExit):
        main(["status", out])
    lines = capsys.readouterr().out.split("\n")
    assert [re.split("  +", line)[:2] for line in lines[1:9]] == [[t.id, t.name] for t in curricle.status(out)]


@pytest.mark.parametrize("arguments", [("export", "out"), ("clean", "out")], ids=["while writing", "at the end"])
def test_a_closed_pipe_ends_a_command_quietly(arguments):
    build("out", {"seed": [0, 1, 2, 3, 4, 5, 6, 7]})
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = subprocess.run([sys.executable, "-m", "curricle", *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert not done.stderr and done.returncode in (0, 1)


@covers("figure", "report", "pack", "stop")
def test_commands_that_write_files_say_so():
    build("small", {"seed": [0]})
    assert readable(80, "figure", "small", "accuracy", "-o", "f.svg").text == "" and os.path.getsize("f.svg")
    assert readable(80, "report", "small", "-o", "\x1b[2J.html").text == r"Wrote \x1b[2J.html"
    assert readable(80, "pack", "small", "-o", "[red]p").text == "Packed into [red]p"
    assert readable(80, "stop", "small").text == "Nothing is running in that folder."


@covers("data", "score")
@widths
def test_data_and_score(columns, tmp_path):
    (problem,) = curricle.data("linear_depth", 9, 1)
    assert (
        f"problem: {problem.problem} trace:" in readable(columns, "data", "linear_depth", "--level", 9, "-n", 1).prose
    )
    (tmp_path / "in.jsonl").write_text(json.dumps({"completion": "a</think><answer>4</answer>", "answer": 4}))
    header, row = map(str.split, readable(columns, "score", "linear_depth", "in.jsonl").text.splitlines())
    assert {("row", "1"), ("correct", "True")} <= set(zip(header, row, strict=False))


@covers("submit")
def test_submit(head):
    head.replies = [Printed(f"{CODES}\n"), Started()]
    screen = call(160, "submit", "quickstart", "--address", head.url, "--out", "/sweeps/x")
    screen.assert_readable()
    assert SPELLED in screen.text and "curricle logs /sweeps/x --follow" in screen.text


def test_a_command_relayed_from_a_cluster_looks_as_it_would_here(head, out, tmp_path):
    head.replies = [Printed(CODES), Ended(74, CODES)]
    assert readable(160, "status", out, "--address", head.url, status=74).text == f"{SPELLED}\nerror: {SPELLED}"
    (tmp_path / REQUEST).write_text(json.dumps(head.requests[-1]))
    job = [sys.executable, "-m", "curricle.remote"]
    said = subprocess.check_output(job, env=os.environ | {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}, text=True)
    head.replies = [parse_reply(line) for line in said.splitlines()]
    assert readable(80, "status", out, "--address", head.url).text == readable(80, "status", out).text


@widths
def test_the_live_table_keeps_to_the_screen_and_leaves_only_its_news(columns, monkeypatch):
    recorded = []
    with terminal(columns) as screen:
        monkeypatch.setenv("COLUMNS", str(columns))  # rich asks file descriptors 0 to 2, which are pytest's
        monkeypatch.setenv("LINES", str(ROWS))
        with Progress(recorded.append) as progress:
            progress.expect(30)
            for number in range(30):
                progress.start(number, f"trial {number} {LONG}", 100)
            progress.update(0, Heartbeat(step=7, activity="training", metrics={"loss": 0.123, "reward": 0.5}))
            echo(CODES)
            progress.end(1, "done", True)
    screen.assert_readable(live=True)
    assert re.search(r"\d+ more are running", screen.sent.decode()) and b"step 7/100, training" in screen.sent
    assert screen.prose == f"{SPELLED} {recorded[-1]}"


def test_a_dumb_terminal_gets_progress_as_lines(monkeypatch):
    monkeypatch.setattr("curricle.execution.progress.LINE_SECONDS", -1)
    with terminal(80, "dumb") as screen, Progress(lambda line: None) as progress:
        progress.start(0, "a", 100)
        progress.update(0, Heartbeat(step=7, activity="training"))
    screen.assert_readable()
    assert screen.text.endswith("] a: step 7/100, training")


@pytest.mark.slow
@covers("run")
def test_a_run_shows_a_live_table_and_then_only_its_news_and_summary(ran):
    study, screen = ran
    to_copy = f"sweep: 2 trials, in {study.out}  curricle report {study.out} -o report.html"
    screen.overflowed = [text for text in screen.overflowed if text not in to_copy]  # a path is never folded
    screen.assert_readable(live=True)
    assert any(re.search(r"of \d stages done.*\n.*owned.* (starting|step)", frame) for frame in screen.frames), (
        screen.text
    )
    assert "stages done" not in screen.text
    assert figures_by_column(screen.text).keys() >= {"d1", "d3", "ood"}


@pytest.mark.slow
@covers("resume", "extend", "logs", "save-model", "regrade", "clean", "sync")
def test_commands_on_a_finished_run(ran, tmp_path):
    study, first = ran
    shutil.copytree(study.out, tmp_path / "out")
    resumed = call(160, "resume", "out")
    resumed.assert_readable(live=True)
    assert figures_by_column(resumed.text) == figures_by_column(first.text)
    extended = spawn(160, "extend", "out", "--steps", 3, "--where", "seed=0", "--cpus", 1)
    extended.assert_readable(live=True)
    assert re.search(r"owned.*  3  +\d+ ", extended.text), extended.text
    for columns in (80, 160):
        assert r"\x1b]0;owned\x07" in readable(columns, "logs", "out").text
        log = call(columns, "logs", "out", "--where", "seed=1")
        assert "Step 2" in log.text and b"\x1b" not in log.sent
    assert "Wrote the weights of step 2 to m" in call(80, "save-model", "out", "--where", "seed=1", "-o", "m").text
    assert "0 scores changed" in readable(80, "regrade", "out").prose
    assert readable(80, "clean", "out").text.startswith("Freed ")
    assert readable(80, "sync", "out").text == "MLflow is up to date."


@pytest.mark.slow
@covers("ui")
def test_ui_gives_its_address_and_ends_at_ctrl_c(ran):
    port = free_port()
    screen = spawn(80, "ui", ran[0].out, "--port", port, interrupt_at="Ctrl-C stops it.")
    assert screen.text.startswith("Bringing MLflow up to date") and screen.prose.rstrip(" ^C").endswith("stops it.")
    assert f"http://127.0.0.1:{port}/#/experiments/1/runs" in screen.text and "INFO" not in screen.text


@pytest.mark.slow
@covers("doctor", "fetch")
@widths
def test_doctor_and_fetch(columns, tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", "/cache")
    screen = readable(columns, "doctor", "quickstart", f"base.model={tiny}", "--out", "new")
    assert re.match("node +check +result +found\n", screen.text) and re.search(" storage +ok ", screen.text)
    assert "They are in /cache." in readable(columns, "fetch", "quickstart", f"base.model={tiny}").text
