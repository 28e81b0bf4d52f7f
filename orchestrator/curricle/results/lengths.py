"""The lengths of a study's evaluation problems and their traces, in tokens or else in words."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from curricle.folder.entries import TrialEntry
from curricle_datasets.catalog import open_dataset
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import grader_for
from curricle_datasets.settings import DatasetSettings, path_entries
from curricle_trainers.storage.files import Record

Count = Callable[[str], int]


def measure(datasets: Mapping[str, TrialEntry], tokenizer: str | None) -> list[Record]:
    """Returns the rows of `Study.lengths`, given a trial of each data set by the set's name."""
    tokenizer, count = (tokenizer, _load(tokenizer, download=True)) if tokenizer else _at_hand(datasets.values())
    rows = []
    for name, entry in datasets.items():
        written, source = entry.trial.config["dataset"], entry.folder.source()
        paths = {
            key: [str(source.locate(own)) for own in path_entries(written[key])]
            for key in ("path", "eval_path")
            if written[key]
        }
        try:
            dataset = open_dataset(DatasetSettings(**written | paths))
        except ValidationError:
            raise InputError(f"{name} needs a plugin, and reading a folder never runs its code") from None
        for problem in dataset.evaluation():
            asked, trace = problem.problem, problem.trace or ""
            if tokenizer:  # the texts that `dataset.filter` measures
                grader = grader_for(problem, GRADERS[dataset.grader])
                asked = "\n".join(text for _, text in problem.messages) or grader.template.replace("{problem}", asked)
                trace = trace and grader.sft_target(problem)
            place = {"dataset": name, "difficulty": problem.difficulty, "tokenizer": tokenizer}
            rows.append(place | {"problem": count(asked), "trace": count(trace)})
    return rows


def _at_hand(entries: Iterable[TrialEntry]) -> tuple[str | None, Count]:
    """Returns the first tokenizer of a length filter or a model that is on this machine, or else a count of words."""
    for entry in entries:
        config = entry.trial.config
        for name in filter(None, (config["dataset"]["filter"]["tokenizer"], config["model"]["name"])):
            with suppress(InputError):
                return name, _load(entry.folder.source().model_path(name), download=False)
    return None, lambda text: len(text.split())


def _load(model: str, download: bool) -> Count:
    """Returns the count of a model's tokens. It reads only tokenizer.json, so none of the model's code runs."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    file = Path(model) / "tokenizer.json"
    try:
        path = str(file) if file.parent.is_dir() else hf_hub_download(model, file.name, local_files_only=not download)
        tokenizer = Tokenizer.from_file(path)
    except Exception as error:  # neither `tokenizers` nor the hub's client raises anything narrower
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"--tokenizer {model}: its {file.name} cannot be read ({reason})") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
