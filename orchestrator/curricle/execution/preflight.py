"""Finds before any training what would fail later: hub data, LoRA targets, GPUs and MLflow's database driver."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from curricle.cluster.health import GPU_CHECK
from curricle.folder.pins import binding_pin
from curricle.folder.records import Folder
from curricle.planning.hub import ModelError, describe
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage
from curricle.scheduling.resources import Cluster
from curricle.tracking.uris import check_driver
from curricle_datasets.catalog import open_benchmark, open_dataset
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import HubData
from curricle_datasets.published.hub import Unreachable
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.settings import LoraSettings, ModelConfig


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter with explicit targets, and the model that it goes on."""

    model: ModelConfig
    lora: LoraSettings
    trains_vision: bool


class Preflight:
    """The checks of one run. Each thing is checked once, and only if some stage needs it."""

    def __init__(self, sweep: Sweep, folder: Folder, warn: Callable[[str], None]) -> None:
        self._sweep, self._folder, self._warn = sweep, folder, warn
        self._errors: dict[HubData | Adapter, str | None] = {}

    def faults(self, stages: list[Stage]) -> dict[str, set[str]]:
        """Returns the trials that cannot work, by cause.

        Raises InputError if the tracking database has no driver, or if every trial lacks some of its data.
        """
        check_driver(self._sweep.source.tracking_uri)
        faults: dict[str, set[str]] = defaultdict(set)
        for data, trials in hub_data(stages).items():
            if error := self._error_of(data, data.check):
                faults[error] |= trials
        if faults and set().union(*faults.values()) == set().union(*(stage.trials for stage in stages)):
            raise InputError("\n".join(faults))
        for adapter, trials in adapters(stages).items():
            if error := self._error_of(adapter, partial(check_adapter, adapter, self._sweep, self._folder)):
                faults[error] |= trials
        return faults

    def _error_of(self, needed: HubData | Adapter, check: Callable[[], str]) -> str | None:
        if needed not in self._errors:
            self._errors[needed] = None
            try:
                check()
            except Unreachable as error:  # the hub may come back, and other nodes have other caches
                self._warn(f"warning: {error}")
            except InputError as error:
                self._errors[needed] = str(error)
        return self._errors[needed]


def refuse_unusable_gpus(stages: Iterable[Stage], cluster: Cluster) -> None:
    """Raises InputError if a stage would take a GPU, and some node's torch cannot use its GPUs."""
    asked = (spec.config.resources.gpus for stage in stages for spec in stage.specs.values())
    if cluster.gpus and any(gpus != 0 for gpus in asked):
        for node in cluster.nodes:
            for finding in node.findings:
                if finding.check == GPU_CHECK and finding.remedy:
                    raise InputError(finding.about(node.name))


def hub_data(stages: Iterable[Stage]) -> dict[HubData, set[str]]:
    """Returns the data that the stages read from the hub, with the trials that need each."""
    found: dict[HubData, set[str]] = defaultdict(set)
    opened: dict[tuple[type, str], HubData | None] = {}
    for source, trials in _sources(stages):
        if (key := (type(source), source.name)) not in opened:
            kind = open_benchmark(source) if isinstance(source, BenchmarkSettings) else open_dataset(source)
            opened[key] = kind.hub
        if data := opened[key]:
            found[data] |= trials
    return found


def _sources(stages: Iterable[Stage]) -> Iterator[tuple[DatasetSettings | BenchmarkSettings, set[str]]]:
    for stage in stages:
        if stage.start < stage.end and not stage.spec.dataset.path:
            parts = stage.spec.dataset.parts().values() or [stage.spec.dataset]
            yield from ((part, stage.trials) for part in parts if not part.path)
        for evaluation, trials in stage.evaluations.values():
            if not evaluation.source.path:
                yield evaluation.source, trials


def adapters(stages: Iterable[Stage]) -> dict[Adapter, set[str]]:
    """Returns the adapters with explicit targets that the stages train, with the trials that need each."""
    found: dict[Adapter, set[str]] = defaultdict(set)
    for stage in stages:
        config = stage.spec.config
        if stage.start < stage.end and config.lora.targets:
            found[Adapter(config.model, config.lora, stage.spec.trains_vision)] |= stage.trials
    return found


def check_adapter(adapter: Adapter, sweep: Sweep, folder: Folder | None) -> str:
    """Returns a line for `doctor`, or raises InputError for a target that cannot be used. This imports torch."""
    path, targets = sweep.source.model_path(adapter.model.name), ", ".join(adapter.lora.targets)
    pin = binding_pin(folder, adapter.model) if folder and not Path(path).is_dir() else None
    try:
        revision = describe(path, pin.revision if pin else adapter.model.revision).revision
    except ModelError:  # the model's own check reports that
        return f"{targets}: not checked, since this machine does not have {adapter.model.name}"
    from curricle_trainers.models.lora import check_targets

    try:
        check_targets(path, revision, adapter.lora, adapter.trains_vision)
    except InputError as error:
        raise InputError(f"model {adapter.model.name}: {error}") from None
    except Exception as error:  # a model that transformers cannot build fails its own jobs, which keep a log
        return f"{targets}: not checked ({type(error).__name__})"
    return f"{targets} of {adapter.model.name}"
