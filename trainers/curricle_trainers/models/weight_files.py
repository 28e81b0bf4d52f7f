"""The tensors in a published model's files, each read only when it is needed, and the faults of such files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from types import EllipsisType
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from transformers import utils
from transformers.modeling_utils import load_state_dict

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.deferred import Deferred

FILES = (utils.SAFE_WEIGHTS_NAME, utils.SAFE_WEIGHTS_INDEX_NAME, utils.WEIGHTS_NAME, utils.WEIGHTS_INDEX_NAME)
"""The files that hold or list a model's weights, in transformers' order of preference."""


@contextmanager
def naming_faults(name: str) -> Iterator[None]:
    """Turns the libraries' errors about a model's files into InputErrors that say what to do."""
    try:
        yield
    except (SafetensorError, UnpicklingError, EOFError, RuntimeError) as error:
        if "ignore_mismatched_sizes" in str(error):
            raise InputError(f"model {name}: its weights have other shapes than its config.json gives") from error
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        raise InputError(
            f"model {name}: a file of its weights is cut short, or holds something other than tensors. "
            "Copy or download it again; a git clone needs `git lfs pull`"
        ) from error


def deferred_weights(name: str, revision: str | None) -> dict[str, Tensor]:
    """Returns a model's tensors under their names in its files. Raises NotImplementedError for other layouts."""

    def find(file: str) -> str | None:
        return utils.cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)

    found = next(filter(None, map(find, FILES)), None)
    if not found or find(utils.ADAPTER_CONFIG_NAME):
        raise NotImplementedError(f"its weights are not just those of {' or '.join(FILES)}")
    paths = [found]
    if found.endswith(".json"):
        files = sorted(set(json.loads(Path(found).read_text(encoding="utf-8"))["weight_map"].values()))
        paths = [str(utils.cached_file(name, file, revision=revision)) for file in files]
    return {key: tensor for path in paths for key, tensor in _tensors_in(path).items()}


def _tensors_in(path: str) -> dict[str, Tensor]:
    if not (path.endswith(".safetensors") or is_zipfile(path)):
        raise NotImplementedError(f"{Path(path).name} is in torch's oldest format, which cannot be read in parts")
    tensors = {}
    for key, like in load_state_dict(path, map_location="meta").items():
        contiguous = torch.empty(like.shape, dtype=like.dtype, device="meta")
        read = partial(_read, path, key)
        tensors[key] = Deferred(contiguous, read, piecewise=True) if like.ndim else read(...).clone()
    return tensors


def _read(path: str, key: str, rows: slice | EllipsisType) -> Tensor:
    """Maps the file anew each time, since every page that has been read counts as memory while it is mapped."""
    if not path.endswith(".safetensors"):
        return load_state_dict(path)[key][rows]
    with safe_open(path, framework="pt") as file:
        return file.get_slice(key)[rows]
