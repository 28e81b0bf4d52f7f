"""A user's data set on the Hugging Face hub, pinned to a commit by a small file.

`datasets` says which files make each split. They are then read as local ones are. A sweep folder keeps the pin in
place of the data, as it keeps any other input.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from curricle_datasets.core.cache import write_whole
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.retries import PassingError, causes, http_status, is_passing, retrying

PREFIX = "hf://datasets/"
PIN_SUFFIX = ".hub.json"
ID = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<first>[^:@]+))?(?::(?P<second>[^:@]+))?(?:@(?P<revision>[^:@]+))?"
)
FILES = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[^/]+))?/(?P<pattern>.+)")
"""What may follow PREFIX to name some of a repository's files."""
TABLES = ("parquet", "arrow", "json", "csv")
"""The builders of `datasets` whose files are tables."""


class Pin(BaseModel):
    """The files of one config of a data set, at one commit."""

    repository: str
    commit: str
    config: str
    split: str | None
    """The split that the id names, if it names one."""
    splits: dict[str, list[str]]
    """Each split's files, by their paths in the repository."""

    @classmethod
    def read(cls, file: Path) -> Self:
        """Returns the pin in a file. Raises InputError if it is missing or damaged."""
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{file}: the record of a data set on the hub is missing or damaged") from None

    def spell(self, split: str) -> str:
        """Returns the id of one of its splits, as a user would write it."""
        return ":".join([self.repository, *([] if self.config == "default" else [self.config]), split])

    def download(self, split: str) -> list[Path]:
        """Returns a split's files in the hub's cache. The hub is asked only for those that are not there yet."""
        from huggingface_hub import hf_hub_download

        def fetch(name: str) -> Path:
            return Path(
                retrying(lambda: hf_hub_download(self.repository, name, repo_type="dataset", revision=self.commit))
            )

        pool = ThreadPoolExecutor(8)
        try:
            return list(pool.map(fetch, self.splits[split]))
        except Exception as error:  # The libraries below share no base class for a failed download.
            raise _explained(error, self.repository, self.commit) from error
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def is_id(written: str) -> bool:
    """Returns whether a path has the form `owner/name[:config][:split][@revision]`."""
    return bool(ID.fullmatch(written))


def pin_file(written: str) -> Path:
    """Returns the pin of an id at today's commit, or at the last that this machine saw if the hub cannot be asked."""
    from huggingface_hub import HfApi, constants

    name = written.removeprefix(PREFIX)
    match = ID.fullmatch(name) or FILES.fullmatch(name)
    if not match:
        raise InputError(f"{written}: expected owner/name[:config][:split][@revision]")
    repository, revision = match["repository"], match["revision"]
    # It lies beside the hub's cache, so that it goes wherever that is copied or mounted.
    file = Path(constants.HF_ASSETS_CACHE) / "curricle" / digest(name) / (repository.replace("/", "--") + PIN_SUFFIX)
    try:
        known = Pin.read(file).commit
    except InputError:
        known = None
    if known and known == revision:
        return file
    try:
        commit = str(retrying(lambda: HfApi().dataset_info(repository, revision=revision, timeout=30)).sha)
        if commit != known:
            write_whole(file, _resolve(match.groupdict(), commit).model_dump_json(indent=1).encode())
    except Exception as error:  # as above
        if not (known and (is_passing(error) or constants.HF_HUB_OFFLINE)):
            raise _explained(error, repository, revision) from error
    return file


def _resolve(parts: dict[str, str | None], commit: str) -> Pin:
    import datasets

    repository, config, split = str(parts["repository"]), parts.get("first"), parts.get("second")
    remote = PREFIX + repository  # or a folder of that name would be read
    if config and not split:
        configs = datasets.get_dataset_config_names(remote, revision=commit)
        if config not in configs:
            config, split = None, config
    try:
        builder = datasets.load_dataset_builder(remote, config, data_files=parts.get("pattern"), revision=commit)
    except ValueError as error:
        if not re.match("Config name is missing|BuilderConfig .* not found", str(error)):
            raise
        configs = datasets.get_dataset_config_names(remote, revision=commit)
        raise InputError(
            f"{repository} has the configs {', '.join(configs[:60])}. "
            f"Name one, as in {repository}:{configs[0]} or {repository}:{configs[0]}:train"
        ) from None
    if builder.name not in TABLES:
        raise InputError(f"{repository} holds `{builder.name}` data, and only Parquet, Arrow, JSON and CSV are read")
    splits = {
        str(name): [url.partition(f"@{commit}/")[2] for url in urls] for name, urls in builder.config.data_files.items()
    }
    if split and split not in splits:
        advice = " To take part of one, set dataset.train_size" if "[" in split else ""
        configs = list(builder.builder_configs) or ["default"]
        raise InputError(
            f"{repository} has no config or split {split!r}. Its configs: {', '.join(configs[:60])}. "
            f"The splits of {builder.config.name}: {', '.join(splits)}.{advice}"
        )
    name = "default" if parts.get("pattern") else builder.config.name
    return Pin(repository=repository, commit=commit, config=name, split=split, splits=splits)


def _explained(error: Exception, repository: str, revision: str | None) -> InputError:
    from huggingface_hub import constants, errors

    def caused_by(kind: type[Exception]) -> bool:
        return any(isinstance(cause, kind) for cause in causes(error))

    if isinstance(error, InputError):
        return InputError(str(error))
    if caused_by(errors.GatedRepoError) or "is a gated dataset" in str(error):
        reason = (
            f"it is gated. Accept its terms at https://huggingface.co/datasets/{repository}, "
            "then run `hf auth login` or set HF_TOKEN"
        )
    elif caused_by(errors.RevisionNotFoundError):
        reason = f"it has no revision {revision}"
    elif caused_by(errors.RepositoryNotFoundError) or http_status(error) in (401, 403):
        reason = (
            "there is no such file or folder, and no such data set on the hub (if it is private, run `hf auth login`)"
        )
    elif constants.HF_HUB_OFFLINE:
        reason = "there is no such file or folder, it is not in the cache, and offline mode is on. See `curricle fetch`"
    elif is_passing(error):
        return PassingError(f"{repository}: there is no such file or folder, and the hub is offline or failing")
    else:
        reason = str(error).strip().partition("\n")[0]
    return InputError(f"{repository}: {reason}")
