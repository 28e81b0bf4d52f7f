"""Downloads what a sweep needs of the Hugging Face hub into the local cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from curricle.folder.pins import binding_pin
from curricle.folder.records import Folder
from curricle.planning.hub import describe
from curricle.planning.planner import Sweep
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.retries import is_passing, retrying
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.files.hub import PIN_SUFFIX
from curricle_datasets.tasks.base import GeneratedTask
from curricle_trainers.trial.sources import read_problems

TOKENIZER = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


def fetch_all(sweep: Sweep, folder: Folder | None) -> Iterator[str]:
    """Downloads the sweep's models, tokenizers and data, and yields the name of each once it is there."""
    specs = [own for spec in sweep.specs.values() for own in (spec, spec.warm) if own]
    for model in dict.fromkeys(spec.config.model for spec in specs):
        if not Path(sweep.source.model_path(model.name)).is_dir():
            pin = folder and binding_pin(folder, model)
            # Asking for a branch by its name records its commit, which an offline node looks up.
            for revision in dict.fromkeys([model.revision, pin.revision if pin else model.revision]):
                describe(model.name, revision)
                if not any(_download(model.name, revision, [*TOKENIZER, "*.safetensors"]).glob("*.safetensors")):
                    _download(model.name, revision, ["pytorch_model*.bin"])
            yield f"model {model.name}"
    for name in dict.fromkeys(spec.dataset.filter.tokenizer for spec in specs):
        if name and not Path(name).is_dir():
            _download(name, None, TOKENIZER)
            yield f"tokenizer {name}"
    # Planning has already downloaded these.
    yield from (f"data set {written}" for written, path in sweep.files.items() if path.name.endswith(PIN_SUFFIX))
    parts = (part for spec in specs for part in spec.dataset.parts().values() or [spec.dataset])
    sets = {part.name: part for part in parts if not part.path}
    for name, dataset in sets.items():
        if not isinstance(TASKS[name], GeneratedTask):
            read_problems(dataset, "train")
            yield f"data set {name}"
    published = (own for spec in specs for own in spec.evaluations if own.kind == "benchmark")
    on_hub = (own for own in published if own.name in BENCHMARKS.versions and not own.source.path)
    for name, evaluation in {own.name: own for own in on_hub}.items():
        read_problems(evaluation.source, evaluation.split)
        yield f"benchmark {name}"


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    download = partial(snapshot_download, name, revision=revision, allow_patterns=patterns)
    try:
        return Path(retrying(partial(download, ignore_patterns=["onnx/*", "original/*"])))
    except Exception as error:
        known = errors.HfHubHTTPError, errors.HFValidationError, errors.LocalEntryNotFoundError
        if not (isinstance(error, known) or is_passing(error)):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{name}: {cause}") from None
