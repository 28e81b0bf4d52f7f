"""One split of a data set on the Hugging Face hub, or one of its files. Both are `HubData`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.retries import PassingError, http_status, is_passing, retrying
from curricle_datasets.files.images import IMAGE_NAMES
from curricle_datasets.files.rows import Row, read_rows

T = TypeVar("T")

LOCAL_COPY = "To read a local copy, set `path` on the benchmark or the dataset."


class Unreachable(InputError):
    """Data is not in this machine's cache, and the hub cannot be asked about it."""


@dataclass(frozen=True)
class HubSplit:
    """One split of a data set on the hub, loaded by `datasets`."""

    repository: str
    config: str | None
    split: str
    gated: bool = False
    """Whether the data set's terms must be accepted before it can be downloaded."""

    def identity(self) -> object:
        """Returns the JSON that stands for this split in ids."""
        return [self.repository, self.config, self.split]

    def rows(self, path_key: str) -> list[Row]:
        """Returns the rows, from the cache or else the hub. Errors name `path_key`, the setting for a local copy."""
        import datasets

        load = partial(datasets.load_dataset, self.repository, self.config, split=self.split)
        records = _download(load, self.repository, path_key, self.gated)
        return [Row(f"{self.repository}, row {number}", record) for number, record in enumerate(records, 1)]

    def check(self) -> str:
        """Returns where the rows would come from, or raises InputError. It downloads nothing."""
        from datasets import config, naming

        owner, _, name = self.repository.rpartition("/")
        cache = Path(config.HF_DATASETS_CACHE).expanduser() / f"{owner}___{naming.camelcase_to_snakecase(name)}"
        cached = any(cache.glob(f"{self.config or '*'}/*/*/dataset_info.json"))
        # `datasets` itself learns of a gate by asking for this file, which need not exist.
        return _check_access(self.repository, f"{name}.py", cached, config.HF_HUB_OFFLINE, needed=False)


@dataclass(frozen=True)
class HubFile:
    """One file of a repository on the hub. It is for those whose files differ in schema, which `datasets` refuses."""

    repository: str
    file: str

    def identity(self) -> object:
        """Returns the JSON that stands for this file in ids."""
        return [self.repository, self.file]

    def rows(self, path_key: str) -> list[Row]:
        """Returns the rows, from the cache or else the hub. Errors name `path_key`, the setting for a local copy."""
        import huggingface_hub

        load = partial(huggingface_hub.hf_hub_download, self.repository, self.file, repo_type="dataset")
        return read_rows(_download(load, self.repository, path_key), IMAGE_NAMES)

    def check(self) -> str:
        """Returns where the file would come from, or raises InputError. It downloads nothing."""
        from huggingface_hub import constants, try_to_load_from_cache

        cached = isinstance(try_to_load_from_cache(self.repository, self.file, repo_type="dataset"), str)
        return _check_access(self.repository, self.file, cached, constants.HF_HUB_OFFLINE, needed=True)


def _gate(repository: str) -> str:
    return (
        f"It is gated: accept its terms at https://huggingface.co/datasets/{repository}, "
        "then run `hf auth login` or set HF_TOKEN. "
    )


def _download(load: Callable[[], T], repository: str, path_key: str, gated: bool = False) -> T:
    try:
        return retrying(load)
    except Exception as error:  # The libraries below share no base class for a failed download.
        passing = is_passing(error)
        raise (PassingError if passing else InputError)(
            f"could not load {repository} from the hub{', which may only be down for now' if passing else ''} "
            f"({type(error).__name__}: {error}). "
            f"{_gate(repository) if gated else ''}To read a local copy, set {path_key}."
        ) from error


def _check_access(repository: str, file: str, cached: bool, offline: bool, needed: bool) -> str:
    """Returns where a file would come from, after asking the hub once for its metadata, or raises InputError.

    Unless the file is `needed`, "no such file" shows access too.
    """
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    if cached:
        return f"{repository}, in the cache"
    if offline:
        raise Unreachable(f"{repository} is not in this machine's cache, and offline mode is on. See `curricle fetch`.")
    try:
        get_hf_file_metadata(hf_hub_url(repository, file, repo_type="dataset"))
    except errors.GatedRepoError:
        raise InputError(f"no access to {repository}. {_gate(repository)}{LOCAL_COPY}") from None
    except errors.RemoteEntryNotFoundError:
        if needed:
            raise InputError(f"{repository} on the hub has no file {file}. {LOCAL_COPY}") from None
    except Exception as error:
        if isinstance(error, errors.RepositoryNotFoundError) or http_status(error) in (401, 403):
            raise InputError(
                f"the hub has no data set {repository}, or refuses it. If it is private, or your token has expired, "
                f"run `hf auth login`. {LOCAL_COPY}"
            ) from None
        cause = http_status(error) or type(error).__name__
        raise Unreachable(
            f"{repository} is not in this machine's cache, and the hub did not answer ({cause})."
        ) from None
    return f"{repository}, on the hub"
