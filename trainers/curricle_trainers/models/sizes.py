"""Finds a model's sizes for planning, without importing torch.

Counting builds the model on the meta device, which takes torch and transformers some seconds to import. So a child
process does it, once for each config.json, and the result is kept in ~/.cache/curricle/models.
"""

import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any

from curricle_datasets.core.cache import cache_folder
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.models.dimensions import Adaptable, ModelDims, VisionDims

CENSUS_VERSION = 3
"""Raise this when census.py would count differently, so that what is cached is not used."""

_counts: dict[str, dict[str, Any]] = {}
"""What census.py returned, by the name of its file in the cache."""


def dims_of(config: dict[str, Any]) -> ModelDims:
    """Returns the sizes of the model that a config.json describes. Raises InputError if it cannot be trained."""
    count_together([config])
    found = _counts[_name(config)]
    if "refused" in found:
        raise InputError(found["refused"])
    adaptable = tuple(Adaptable(*layer) for layer in found["adaptable"])
    tower = found["tower"] and VisionDims(**found["tower"])
    return replace(ModelDims(**found), adaptable=adaptable, tower=tower)


def count_together(configs: Iterable[dict[str, Any]]) -> None:
    """Counts in one process all the models that are not cached, so that `dims_of` need start none for each."""
    folder = cache_folder("models")
    missing = {}
    for config in configs:
        if (name := _name(config)) not in _counts:
            try:
                _counts[name] = json.loads((folder / name).read_bytes())
            except (OSError, ValueError):  # not there, or only half written
                missing[name] = config
    if not missing:
        return
    for name, found in zip(missing, _census(list(missing.values())), strict=True):
        _counts[name] = found
        if "refused" not in found:  # the cause may be a package that is then installed
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(json.dumps(found), encoding="utf-8")


def _census(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if "transformers.modeling_utils" in sys.modules:  # the imports are paid for
        from curricle_trainers.models.census import census

        return [census(config) for config in configs]
    command = [sys.executable, "-P", "-m", "curricle_trainers.models.census"]
    child = subprocess.run(command, input=json.dumps(configs), capture_output=True, text=True, check=False)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        return [{"refused": f"its parameters could not be counted ({cause})"}] * len(configs)
    return json.loads(child.stdout.splitlines()[-1])


def _name(config: dict[str, Any]) -> str:
    return f"{digest(config, _transformers_version(), CENSUS_VERSION)}.json"


@cache
def _transformers_version() -> str:
    return version("transformers")
