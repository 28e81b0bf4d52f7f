"""Follows docs/tutorial.md in a folder, and returns the page with what its commands really print.

python -m manual.tutorial    puts that output in the page
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import pexpect

PAGE = Path(__file__).parent.parent / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COLUMNS = 110


def follow(folder: Path) -> str:
    """Saves each block that begins with its file's name, and runs each line of a console block that begins with $."""

    def redo(block: re.Match[str]) -> str:
        language, text = block.groups()
        if language != "console":
            (folder / text.splitlines()[0].removeprefix("# ")).write_text(text)
            return block[0]
        commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
        return "```console\n" + "".join(f"$ {command}\n{_output(command, folder)}" for command in commands) + "```"

    return BLOCK.sub(redo, PAGE.read_text())


def _output(command: str, folder: Path) -> str:
    """Returns a command's standard output on a terminal. Its progress goes to standard error, which is left out."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": str(COLUMNS)}
    with pexpect.spawn("sh", ["-c", f"{command} 2>stderr"], timeout=1800, cwd=folder, env=environment) as child:
        printed = child.read().decode()
        if child.wait():
            raise RuntimeError(f"{command} failed:\n{printed}{(folder / 'stderr').read_text()}")
    return "".join(f"{line.rstrip()}\n" for line in printed.replace("\r", "").replace(f"{folder}/", "").splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PAGE.write_text(follow(Path(scratch)))
