"""One split of a data set on the Hugging Face hub, or one of its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from curricle_datasets.errors import InputError
from curricle_datasets.images import IMAGE_NAMES
from curricle_datasets.rows import Row, read_rows


@dataclass(frozen=True)
class HubSplit:
    repository: str
    config: str | None
    split: str
    gated: bool = False

    def identity(self) -> object:
        return [self.repository, self.config, self.split]

    def rows(self, path_key: str) -> list[Row]:
        """From the cache, or else downloaded. `path_key` is the setting that names a local copy."""
        import datasets

        with _downloading(self.repository, path_key, self.gated):
            records = datasets.load_dataset(self.repository, self.config, split=self.split)
        return [Row(f"{self.repository}, row {number}", record) for number, record in enumerate(records, 1)]


@dataclass(frozen=True)
class HubFile:
    """For a repository whose files differ in schema, which `datasets` refuses to load."""

    repository: str
    file: str

    def identity(self) -> object:
        return [self.repository, self.file]

    def rows(self, path_key: str) -> list[Row]:
        import huggingface_hub

        with _downloading(self.repository, path_key):
            path = huggingface_hub.hf_hub_download(self.repository, self.file, repo_type="dataset")
        return read_rows(path, IMAGE_NAMES)


@contextmanager
def _downloading(repository: str, path_key: str, gated: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The libraries below share no base class for a failed download.
        access = (
            f"It is gated: accept its terms at https://huggingface.co/datasets/{repository}, "
            "then run `hf auth login` or set HF_TOKEN. "
        )
        raise InputError(
            f"could not load {repository} from the hub ({type(error).__name__}: {error}). "
            f"{access if gated else ''}To read a local copy, set {path_key}."
        ) from error
