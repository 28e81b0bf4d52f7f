"""The manual's examples work. They are read from its pages, so a new example is tested too."""

import json
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import typer
import yaml
from pyarrow import Table

import curricle
from curricle.cli import app, main
from curricle.sweep.document import TOP_LEVEL, parse_yaml
from curricle.sweep.keys import LEAVES, SECTIONS, flatten
from curricle.sweep.sweep_file import SweepFile

from tests.conftest import ROOT
from tests.support.gui_folders import SPOTS, STEPS, play, screens
from tests.support.screens import record, write_parquet
from tests.support.synthetic import BASE, build

PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "tutorial.md"})]
"""The tutorial has a test of its own."""
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMANDS = typer.main.get_command(app).commands
SETTINGS = [*LEAVES, *SECTIONS]
READING = {"status", "logs", "export", "compare", "figure", "report", "pack", "clean", "stop"}
"""These run on a folder of made-up results."""
PLANNING = {"run", "submit", "doctor", "fetch"}
"""These need a model or a cluster, so their sweeps are planned."""
PLACEHOLDER = re.compile(r"(?<![\w$=])[A-Z]{3,}\b|\.\.\.")
GENERATED = ("linear_depth", "part_whole", "knights_knaves", "find_control")
KEYS_ONLY = re.compile(r"\{[\w, ]+\}")
"""As in `options: {width, height}`, which names settings and sets none."""
MODEL = {"model": "acme/small"}

passed = set()
"""Commands that have run. Several pages give the same ones, and a report takes seconds."""


def blocks(language):
    return [(page, text) for page in PAGES for kind, text in FENCE.findall(page.read_text()) if kind == language]


def spans():
    prose = [(page, FENCE.sub("", page.read_text())) for page in PAGES]
    return [(page, " ".join(span.split())) for page, text in prose for span in re.findall("`([^`]+)`", text)]


def cases(found):
    return [pytest.param(text, id=f"{page.name}: {' '.join(text.split())[:70]}") for page, text in dict.fromkeys(found)]


def shell_commands():
    """Those of control.md read a real run, so test_control.py runs them."""
    scripts = [(page, text) for page, text in blocks("sh") if page.name != "control.md"]
    lines = [(page, line) for page, text in scripts for line in text.replace("\\\n", " ").splitlines()]
    return [(page, found[1]) for page, line in lines if (found := re.match(r"\s*(?:\w+=\S+ )*(curricle .*)", line))]


def inline_commands():
    return [(page, span) for page, span in spans() if span.startswith("curricle ")]


def words_of(command):
    """Returns a command's arguments, with its optional parts and without what the shell would take."""
    words = shlex.split(re.sub(r"\[(-[^\]]*)\]", r"\1", command), comments=True)
    return words[1 : next((place for place, word in enumerate(words) if word in ("|", ">", "&", "&&")), None)]


def is_whole(command):
    """Prose also names commands, or gives their form, with no arguments that could be run."""
    verb, *arguments = words_of(command)
    needs_one = any(parameter.required for parameter in COMMANDS[verb].params) if verb in COMMANDS else True
    return not PLACEHOLDER.search(command) and not (needs_one and (not arguments or arguments[0].startswith("-")))


def placements(text):
    """Returns the sweeps that a piece of YAML may be part of, by where its keys belong."""
    with suppress(curricle.InputError):
        if not KEYS_ONLY.search(text) and isinstance(piece := parse_yaml(text), dict) and piece:
            if piece.keys() <= set(TOP_LEVEL):
                yield piece
            for section in ("", *(f"{name}." for name in SECTIONS)):
                if all(f"{section}{key}" in SETTINGS for key in piece):
                    yield {"base": {f"{section}{key}": value for key, value in piece.items()}}
            if "options" in piece:
                yield from ({"base": {"dataset": {"name": task} | piece}} for task in GENERATED)
            if text.startswith("{name: "):
                yield {"base": {"eval.benchmarks": [piece]}}


def write_data(document):
    """Writes the data files that a sweep names, with the columns that it names."""
    text = json.dumps(document)
    named = flatten(document.get("base", {}), "test")
    for name in re.findall(r'"([\w./-]+\.(?:csv|jsonl|parquet))"', text):
        rows = []
        for number in range(60):
            row = {"problem": f"{name}: what is {number} + 1?", "answer": str(number + 1)}
            row |= {"trace": "Add one.", "difficulty": number % 6 + 1}
            rows.append({named.get(f"dataset.columns.{field}", field): value for field, value in row.items()})
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pq.write_table(Table.from_pylist(rows), path)
        elif path.suffix == ".csv":
            path.write_text("\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)]))
        else:
            path.write_text("\n".join(map(json.dumps, rows)))


def plan(piece):
    base = flatten(piece.get("base", {}), "test")
    if any(key.startswith(("dataset.columns", "dataset.path")) for key in base):
        base = {"dataset.name": "file", "dataset.path": "problems.csv"} | base
    document = piece | {"base": flatten(MODEL, "test") | base}
    write_data(document)
    Path("piece.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return curricle.plan("piece.yaml")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One folder for the examples about GUI tasks, and one for all others."""
    root = tmp_path_factory.mktemp("docs")
    grid = {"algorithm": ["sft", "grpo"], "curriculum": ["standard", "up_to_diff"], "capo.switch": [0, 0.5]}
    benchmarks = [{"name": name, "size": 4} for name in ("aime24", "amc23")]
    text = build(root / "text", grid | {"seed": [0, 1]}, {"eval": BASE["eval"] | {"benchmarks": benchmarks}}).root
    steps = write_parquet(root / "steps.parquet", screens(row for row, _ in STEPS))
    spots = screens(record() | {"group": group, "ui_type": kind} for group, kind, _ in SPOTS)
    files = {"omniact_web": steps, "screenspot_pro": write_parquet(root / "spots.parquet", spots)}
    base = {"dataset": {"name": "find_control", "eval_levels": 0, "eval_size": 1}}
    base["eval.benchmarks"] = [{"name": name, "path": str(path)} for name, path in files.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        return {"text": text, "gui": play(root / "gui", base, {"capo.switch": [0, 0.5]})}


def test_the_pages_have_examples_of_each_kind():
    assert len(blocks("yaml")) > 4 and len(shell_commands()) > 25 and len(inline_commands()) > 15


@pytest.mark.parametrize("text", cases(blocks("yaml")))
def test_a_block_of_yaml_plans(text):
    if "reasoning_gym" in text:
        pytest.importorskip("reasoning_gym")
    piece = parse_yaml(text)
    assert plan(piece if piece.keys() <= set(TOP_LEVEL) else {"base": piece}).trials


@pytest.mark.parametrize("text", cases((p, span) for p, span in spans() if ": " in span and any(placements(span))))
def test_yaml_in_a_sentence_plans(text):
    refusals = []
    for piece in placements(re.sub(r"\bN\b", "2", text)):
        try:
            assert plan(piece).trials
            return
        except curricle.InputError as error:
            refusals.append(str(error))
    pytest.fail("\n".join(refusals))


@pytest.mark.parametrize("command", cases(case for case in inline_commands() if not is_whole(case[1])))
def test_a_command_named_in_a_sentence_exists_with_its_options(command):
    verb, *arguments = words_of(command)
    options = {name for parameter in COMMANDS[verb].params for name in (*parameter.opts, *parameter.secondary_opts)}
    assert {word for word in arguments if word.startswith("-")} <= {*options, "--help"}


@pytest.mark.parametrize("command", cases([*shell_commands(), *(c for c in inline_commands() if is_whole(c[1]))]))
def test_a_command_works(command, request, monkeypatch, capsys):
    verb, *arguments = words_of(command)
    given = COMMANDS[verb].make_context(verb, list(arguments)).params
    if str(given.get("sweep")).endswith(".yaml") and not Path(given["sweep"]).exists():
        # Pages call their own sweep by any name. That of the page on sweep files has every part that they override.
        Path(given["sweep"]).write_text(next(text for page, text in blocks("yaml") if page.name == "sweeps.md"))
    if verb in PLANNING and given["sweep"]:
        assert curricle.plan(given["sweep"], given["overrides"] or (), where=given.get("where") or ()).trials
    if verb in READING or verb in ("plan", "data"):
        if verb == "plan" and (given["gpus"] or given["prompt"]):
            tiny = request.getfixturevalue("tiny")
            monkeypatch.setattr(SweepFile, "model_path", lambda self, name: tiny)
        for name in map(str, given.get("folders") or filter(None, [given.get("folder")])):
            kind, place = "gui" if "gui" in name else "text", arguments.index(name)
            arguments[place] = shutil.copytree(request.getfixturevalue("folders")[kind], f"{kind}{place}")
        if given.get("address"):
            del arguments[arguments.index("--address") : arguments.index("--address") + 2]
        if (verb, *arguments) not in passed:
            with pytest.raises(SystemExit) as ending:
                main([verb, *arguments])
            assert ending.value.code == 0, capsys.readouterr().err
            passed.add((verb, *arguments))
