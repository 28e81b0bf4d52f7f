"""Starting a sweep file."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from curricle.sweep.document import ready_sweeps
from curricle.sweep.schema import TITLE, sweep_schema
from curricle_datasets.core.errors import InputError, sentences, suggest
from curricle_trainers.storage.files import read_json

STARTER = Path(__file__).parent.parent / "sweep" / "starter.yaml"
SCHEMA_FILE = "curricle.schema.json"


def init(file: str | Path, source: str | None = None) -> Path:
    """Writes a commented sweep file, with its schema beside it for editors, and returns its path.

    Args:
        file: The file to write, which must not exist.
        source: The name of a ready sweep to copy. Unset, it is a small study that runs on a CPU.
    """
    path, ready = Path(file).expanduser(), ready_sweeps()
    if source is not None and source not in ready:
        known = f"The ready sweeps are {', '.join(ready)}"
        raise InputError(sentences(f"--from {source}: no such ready sweep.", suggest(source, ready), known))
    if path.exists() or path.is_symlink():
        raise InputError(f"{file} exists already, and is left as it is. Give another name, such as study.yaml")
    if source:  # the copy takes its name from its file
        text = re.sub(r"(?m)^name: .*\n", "", ready[source].read_text(encoding="utf-8"))
    else:
        text = STARTER.read_text(encoding="utf-8").replace("FILE", shlex.quote(" ".join(path.name.splitlines())))
    path.parent.mkdir(parents=True, exist_ok=True)
    for name in re.findall(r"(?m)^  model: (\w+)$", text) if source else ():  # a model that comes with the sweep
        if not (path.parent / name).exists():
            shutil.copytree(ready[str(source)].parent / name, path.parent / name)
    beside = path.parent / SCHEMA_FILE
    if not beside.exists() or (read_json(beside) or {}).get("title") == TITLE:
        beside.write_text(json.dumps(schema()), encoding="utf-8")
    path.write_text(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}", encoding="utf-8")
    return path


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of sweep files, with a description of every setting."""
    return sweep_schema()
