"""Writes the manual's pages on the settings, the commands, the Python API, and verl and TRL from the code.

python -m manual.reference
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main

import curricle
from curricle.cli.app import app
from curricle.cli.help import GROUPS
from curricle.sweep.dialects import TERMS
from curricle.sweep.document import TOP_LEVEL
from curricle.sweep.schema import choices, default_of, meaning, section_in
from curricle.sweep.search import Halving, Search
from curricle_datasets.core.section import Section
from curricle_trainers.settings import TrialConfig

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- `make docs` writes this page from the code. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table."""
    lines = [header, ["---"] * len(header), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def code(words: Iterable[object]) -> str:
    """Returns words as a list of code spans."""
    return ", ".join(f"`{word}`" for word in words)


def settings_page() -> Iterator[str]:
    """Yields the paragraphs of settings.md."""
    yield "# Settings"
    yield (
        "A trial's settings stand under `base`, on an axis or in a rule of a [sweep file](sweeps.md), nested or by "
        "their dotted keys. A scalar stands for a section's `name`. [Training](training.md) explains what they do "
        "together, and `curricle schema` gives an editor the same descriptions."
    )
    yield "## The top of the file"
    yield table(("Key", "Meaning"), ((f"`{key}`", text) for key, text in TOP_LEVEL.items()))
    described: dict[type[Section], str] = {}
    yield from _sections(TrialConfig, "", described)
    yield from _sections(Search, "search", described)
    yield from _sections(Halving, "halving", described)


def _sections(section: type[Section], name: str, described: dict[type[Section], str]) -> Iterator[str]:
    """Yields a section's heading and table, and then those of its sections that have not been described yet."""
    described[section], rows, inner = name, [], []
    for key, field in section.model_fields.items():
        dotted, own = f"{name}.{key}".lstrip("."), section_in(field)
        text, default = meaning(field), None if own else default_of(field)
        if own and own in described:
            text += f" Its keys are those of `{described[own]}`."
        elif own:
            inner.append((own, dotted))
            described[own] = dotted
            if own is field.annotation:
                continue
        if values := choices(section, key):
            text += f" Built in: {code(values)}."
        shown = default if isinstance(default, str) else json.dumps(default)
        rows.append((f"`{dotted}`", "" if default in (None, [], {}) else f"`{shown}`", text))
    yield f"## `{name}`" if name else "## A trial"
    yield inspect.cleandoc(section.__doc__ or "")
    yield table(("Key", "Default", "Meaning"), rows)
    for own, dotted in inner:
        yield from _sections(own, dotted, described)


def commands_page() -> Iterator[str]:
    """Yields the paragraphs of commands.md."""
    yield "# Commands"
    yield (
        "Results go to standard output, and progress and errors to standard error. On a terminal, tables fit its "
        "width, and any row or column that is left out is named. Control codes in names, errors and completions are "
        "spelled out. In a pipe or a file, `export` prints exact CSV, `data` and `score` print JSON Lines, and other "
        "tables have one line a row. [Running](running.md) lists the exit statuses."
    )
    commands = typer.main.get_command(app).commands
    for title, group in GROUPS.items():
        yield f"## {title}"
        for name, examples in group.items():
            yield f"### `curricle {name}`"
            yield inspect.cleandoc(commands[name].help)
            yield "\n".join(["```sh", *(f"curricle {name} {example}" for example in examples), "```"])
            if rows := list(map(_parameter, commands[name].params)):
                yield table(("Takes", "Default", "Meaning"), rows)


def _parameter(parameter: Any) -> tuple[str, str, str]:
    if parameter.param_type_name == "argument":
        names = [parameter.metavar or parameter.name.upper()]
    else:
        names = [f"{flag} {parameter.metavar or ''}".strip() for flag in (*parameter.opts, *parameter.secondary_opts)]
    default = parameter.default
    shown = "on" if default is True else "" if default is None or default is False else f"`{default}`"
    return code(names), "required" if parameter.required else shown, parameter.help or ""


def api_page() -> Iterator[str]:
    """Yields the paragraphs of api.md."""
    yield "# Python API"
    yield (
        "These names of the package `curricle` are its whole public API. Bad input raises `InputError`. "
        "[Notebooks](notebooks.md) shows them in use."
    )
    values = {name: getattr(curricle, name) for name in sorted(curricle.__all__)}
    for title, is_kind in ("Functions", inspect.isfunction), ("Classes", inspect.isclass):
        yield f"## {title}"
        for name, value in values.items():
            if is_kind(value):
                yield f"### `{name}`"
                yield from _definition(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0])


def _definition(node: Any) -> Iterator[str]:
    """Yields a function's signature and docstring, or a class's docstring and public members."""
    if isinstance(node, ast.FunctionDef):
        signature = textwrap.fill(_signature(node), 100, subsequent_indent="    ", break_long_words=False)
        yield f"```python\n{signature}\n```"
    members = []
    for paragraph in (ast.get_docstring(node) or "").split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading in ("Args:", "Attributes:"):
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            members += [(name, " ".join(text.split())) for name, _, text in (e.partition(": ") for e in entries)]
        elif heading == "Example:" or heading.startswith("    "):
            yield f"```python\n{textwrap.dedent(body if heading == 'Example:' else paragraph)}\n```"
        else:
            yield paragraph
    for member, following in (
        zip(node.body, [*node.body[1:], None], strict=True) if isinstance(node, ast.ClassDef) else ()
    ):
        if isinstance(member, ast.AnnAssign) and isinstance(following, ast.Expr):
            members.append((ast.unparse(member.target), " ".join(ast.literal_eval(following.value).split())))
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            is_property = any("property" in ast.unparse(own) for own in member.decorator_list)
            text = " ".join((ast.get_docstring(member) or "").split())
            members.append((member.name if is_property else _signature(member), text))
    if members:
        yield table(("Name", "Meaning"), ((f"`{name}`", text) for name, text in members))


def _signature(function: ast.FunctionDef) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^(self|cls),? ?", "", ast.unparse(function.args))
    returns = f" -> {ast.unparse(function.returns)}".replace("'", "") if function.returns else ""
    return f"{function.name}({arguments}){returns}"


def dialects_page() -> Iterator[str]:
    """Yields the paragraphs of verl-and-trl.md."""
    yield "# From verl and TRL"
    yield (
        "A verl script or a TRL trainer is one trial. Put its settings under `base`, and turn your loop over runs into "
        "`grid`. Estimators and losses follow verl 0.9.1, and so do most defaults; TRL's differ, so state any that you "
        "rely on. The names below are those of verl 0.9.1 and TRL 1.20, and an error translates them if you type one."
    )
    rows = ((f"`{term.ours}`", code(term.verl.split()), code(term.trl.split()), term.note) for term in TERMS)
    yield table(("Curricle", "verl", "TRL", "Note"), rows)
    yield "## Habits"
    yield table(
        ("You used", "Here"),
        [
            ("Hydra's `--multirun seed=0,1,2` or `range(0,3)`", "`'grid.seed=[0,1,2]'`"),
            ("Hydra's `+key=value`", "An override adds a key with or without the `+`"),
            ("W&B's `parameters` with `values`", "`grid`, with a list for each setting"),
            ("W&B's `method: random`, `min` and `max`", "[`search`](changing.md#search)"),
            ("verl's Parquet files", "They are [read as they are](data.md)"),
            ("verl's `compute_score`", "A [reward](rewards.md) of `(completion, answer, truncated, extra_info)`"),
            ("TRL's `reward(completions, **kwargs)`", "The same, called once for each response"),
            ("A setting that resumes from a checkpoint", "The same `curricle run` again"),
            ("Micro-batch sizes and the number of GPUs", "Nothing: jobs are [sized for you](gpus.md)"),
        ],
    )
    yield "Curricle has no multi-turn rollouts or tool calls, no preference training such as DPO, and no Megatron."


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "settings.md": settings_page,
    "commands.md": commands_page,
    "api.md": api_page,
    "verl-and-trl.md": dialects_page,
}


def render(name: str) -> str:
    """Returns the text of a generated page."""
    return "\n\n".join([NOTICE, *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(render(page), encoding="utf-8")
