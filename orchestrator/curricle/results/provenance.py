"""What it takes to repeat a folder's sweep, fit to be shown to others."""

import yaml

from curricle.folder.records import Folder
from curricle.folder.schemas import HASH_NAME, PinSchema
from curricle.folder.spares import names_with_spares, read_with_spare
from curricle.redaction import redact
from curricle.sweep.document import literal
from curricle_trainers.storage import layout


def sweep_file(folder: Folder) -> str:
    """Returns the folder's latest sweep as YAML, with overrides applied and without credentials.

    `vars` has done its work by now, and it and `tracking` are where secrets would be, so both are left out.
    """
    document = folder.sweep_of(folder.latest())["document"]
    shown = {key: value for key, value in document.items() if value and key not in ("vars", "tracking")}
    return redact(yaml.safe_dump(literal(shown), sort_keys=False, allow_unicode=True, default_flow_style=None))


def facts(folder: Folder) -> dict[str, str]:
    """Returns the commit, package versions, model pins and extensions of a folder's runs, by name.

    Where runs differ in a version or the commit, each one is listed, oldest first.
    """
    found: dict[str, list[str]] = {}
    for run in folder.runs():
        for name, value in ({"git_commit": run.record.get("git_commit")} | run.record["versions"]).items():
            if value and value not in found.setdefault(name, []):
                found[name].append(value)
    for name in names_with_spares(folder.root, layout.PINS, HASH_NAME):
        if pin := read_with_spare(folder.root, f"{layout.PINS}/{name}", PinSchema):
            used = f"revision {pin['revision']}, {pin['engine']} engine, {pin['precision']}"
            found.setdefault(f"model {pin['model']}", []).append(used)
    for own in folder.sweep_of(folder.latest()).get("extensions", ()):
        found.setdefault("extended", []).append(f"{own['trial']} by {own['steps']} steps at lr {own['lr']:g}")
    return {name: "; ".join(values) for name, values in found.items()}
