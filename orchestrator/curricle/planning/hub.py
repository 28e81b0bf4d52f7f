"""Finds a model's revision and sizes from its config.json, without its weights."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.retries import is_passing, retrying
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.models.sizes import dims_of


class ModelError(InputError):
    """A model cannot be had. Its trials fail, and the others go on."""


@dataclass(frozen=True)
class ModelInfo:
    """A model's location, revision and dimensions."""

    path: str
    revision: str | None
    """None for a local folder."""
    config: dict[str, Any]
    """Its config.json."""

    @cached_property
    def shape(self) -> ModelDims:
        """Its sizes, which take some seconds to count the first time. Raises ModelError if it cannot be trained."""
        try:
            return dims_of(self.config)
        except InputError as error:
            raise ModelError(f"model {self.path}: {error}") from None


def describe(path: str, revision: str | None) -> ModelInfo:
    """Returns what config.json says of a local or hub model. Raises ModelError if it cannot be had."""
    local = Path(path).is_dir()
    config = Path(path) / "config.json" if local else _download(path, revision)
    if not config.is_file():
        adapter = (config.parent / "adapter_config.json").is_file()
        raise ModelError(f"model {path}: " + ("it is only an adapter; save it merged" if adapter else "no config.json"))
    try:
        settings = json.loads(config.read_bytes())
    except ValueError as error:
        raise ModelError(f"model {path}: config.json is not JSON ({error})") from None
    if not isinstance(settings, dict) or "model_type" not in settings:
        raise ModelError(f"model {path}: config.json has no model_type, so it is not that of a transformers model")
    return ModelInfo(path, None if local else config.parent.name, settings)


def find_weights(name: str, commit: str) -> str:
    """Returns where a hub model's weights would come from. A cached config.json shows nothing about them."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    snapshot = _download(name, commit).parent
    if any(_is_whole(snapshot / file) for file in ("model.safetensors", "pytorch_model.bin")):
        return "in the cache"
    try:
        retrying(lambda: get_hf_file_metadata(hf_hub_url(name, "config.json", revision=commit)))
    except Exception:  # the hub's client lets its HTTP library's errors through
        raise ModelError(f"model {name}: its weights are not all cached, and the hub is offline or refuses") from None
    return "on the hub"


def _is_whole(weights: Path) -> bool:
    """Whether the file is there, or every shard of it."""
    index = weights.with_name(f"{weights.name}.index.json")
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {weights.name}
    return all(weights.with_name(shard).is_file() for shard in shards)


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(retrying(lambda: hf_hub_download(name, "config.json", revision=revision)))
    except errors.GatedRepoError:
        reason = f"it is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = "there is no such folder, and no such model on the hub (if it is private, run `hf auth login`)"
    except errors.RevisionNotFoundError:
        reason = f"it has no revision {revision}"
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        if is_passing(error):
            reason = (
                "there is no such folder, it is not in the cache, and the hub is offline or failing. "
                "`curricle resume` tries again"
            )
        elif isinstance(error, errors.LocalEntryNotFoundError):
            reason = "there is no such folder, it is not in the cache, and the hub is offline or refuses it"
        else:
            reason = str(error).strip().partition("\n")[0]
    raise ModelError(f"model {name}: {reason}")
