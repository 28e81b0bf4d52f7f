"""The commands' order in `--help`, their examples, and a word for those who bring another tool's flags."""

from typing import Any

from typer.core import TyperGroup

from curricle.sweep.dialects import translate
from curricle.sweep.keys import LEAVES, SECTIONS
from curricle_datasets.core.errors import InputError

GROUPS = {
    "Write a sweep": {
        "init": ["study.yaml", "paper.yaml --from capo_math"],
        "plan": ["study.yaml", "study.yaml --gpus 8x80GB"],
        "schema": ["> curricle.schema.json"],
        "data": ["countdown --level 3 -n 2"],
        "score": ["math completions.jsonl"],
    },
    "Run it": {
        "run": ["study.yaml --smoke", "study.yaml base.train.batch_size=64 'grid.seed=[0,1,2]'"],
        "status": ["runs/study --watch"],
        "logs": ["runs/study --follow"],
        "stop": ["runs/study"],
        "resume": ["runs/study --where algorithm=grpo"],
    },
    "Read the results": {
        "compare": ["runs/study --baseline curriculum=standard"],
        "report": ["runs/study -o report.html"],
        "ui": ["runs/study"],
        "export": ["runs/study --table summary -o results.tex"],
        "figure": ["runs/study accuracy -o accuracy.pdf"],
        "save-model": ["runs/study --where 'name=grpo seed=0' -o model"],
    },
    "Use a cluster": {
        "doctor": ["study.yaml"],
        "fetch": ["study.yaml"],
        "submit": ["study.yaml --address http://head:8265 --out /nfs/study"],
    },
    "Look after a study": {
        "extend": ["runs/study --steps 400"],
        "regrade": ["runs/study"],
        "sync": ["runs/study"],
        "clean": ["runs/study"],
        "pack": ["runs/study -o study-without-weights"],
    },
}
"""Every command, in the order of use, with the arguments of its examples."""
FIRST_STEPS = [
    "curricle init study.yaml",
    "curricle run study.yaml --smoke",
    "curricle run study.yaml",
    "curricle compare runs/study --baseline label=Mixed",
]


def _epilog(title: str, lines: list[str]) -> str:
    return "\n  ".join([f"\b\n{title}", *lines])  # \b keeps the lines as they are


class Commands(TyperGroup):
    """The `curricle` command."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.epilog = _epilog("A first study:", FIRST_STEPS) + "\n\n`curricle COMMAND --help` has options and examples."
        for group in GROUPS.values():
            for name, examples in group.items():
                self.commands[name].epilog = _epilog("Examples:", [f"curricle {name} {own}" for own in examples])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Lists the commands under their groups, each with its first sentence."""
        width = max(map(len, self.commands))
        for title, group in GROUPS.items():
            with formatter.section(title):
                helps = {name: " ".join((self.commands[name].help or "").split()) for name in group}
                formatter.write_dl(
                    [(name.ljust(width), own.split(". ")[0].rstrip(".") + ".") for name, own in helps.items()]
                )

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Returns the command. One that takes overrides first refuses settings that are given as flags."""
        found = super().resolve_command(ctx, args)
        parameters = found[1].params if found[1] else []
        if any(parameter.name == "overrides" for parameter in parameters):
            known = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
            for flag in (word.partition("=")[0] for word in args if word.startswith("-")):
                if flag not in known and (advice := _advise(flag)):
                    raise InputError(f"there is no option {flag}. {advice}")
        return found


def _advise(flag: str) -> str:
    if flag in ("-m", "--multirun"):
        return "Every run is a sweep: give several values as a list, as in 'grid.seed=[0,1,2]'"
    key = flag.lstrip("-").replace("-", "_")
    own = next((known for known in (*SECTIONS, *LEAVES) if known == key), None)
    own = own or next((known for known in LEAVES if known == f"train.{key}"), None)
    if own or translate(key):
        return f"{translate(key)} Settings are overrides, as in base.{own or 'train.lr'}=VALUE".strip()
    return ""
