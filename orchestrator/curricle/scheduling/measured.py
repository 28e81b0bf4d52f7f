"""The response lengths and step times that a folder has measured, and the conditions under which they hold again."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from curricle.folder.records import Folder
from curricle.planning.stages import Stage
from curricle.scheduling.gpus import Gpus
from curricle.scheduling.resources import Cluster
from curricle.scheduling.sizing import Placement
from curricle_datasets.core.hashing import digest
from curricle_trainers.settings import TrialConfig
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import Record
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.history import History

JOBS_READ = 16
STEPS_READ = 8
"""So many steps of each of so many of the newest jobs stand for their kind."""
SAME_MEMORY = 0.1
"""GPUs whose memory differs by less than this fraction are taken for one make."""

_WORK: dict[str, Any] = {
    **dict.fromkeys(("model", "dataset", "prompt", "algorithm", "lora", "warm_start"), True),
    "train": {"batch_size", "freeze_vision"},
    "rollout": {"max_tokens", "temperature", "top_p"},
}
_EVALUATION_ONLY = {"dataset": {"eval_levels", "eval_size", "eval_path"}}


def work_key(config: TrialConfig) -> str:
    """Returns a hash of what decides the size of a step. Seeds, rates, curricula and lengths of training do not."""
    return digest(config.model_dump(mode="json", include=_WORK, exclude=_EVALUATION_ONLY))


def _placement_key(config: TrialConfig, placement: Placement) -> str:
    """Leaves out what the sizer derives from a GPU's exact memory, which `--gpus` states only roughly."""
    size, runtime, train = placement.size, placement.runtime, config.train
    asked = train.micro_batch_tokens, train.gradient_checkpointing, config.rollout.cache_gb
    taken = size.workers, size.rollout_workers, float(size.gpus), size.one_node
    return digest(asked, taken, runtime.engine, runtime.precision, sorted(runtime.offload), sorted(runtime.turned_off))


def conditions(stage: Stage, placement: Placement, cluster: Cluster) -> Record:
    """Returns what a job's start records for later forecasts. Its GPU is None on CPUs, or if it may be of any make."""
    nodes = [node for node in cluster.nodes if node.gpus and placement.size.card in (None, node.gpu_kind)]
    makes = {(node.gpu_kind or "", node.gpu_memory or cluster.gpu_memory) for node in nodes}
    return {
        "state": stage.spec.history.state(stage.end),
        "work": work_key(stage.spec.config),
        "placement": _placement_key(stage.spec.config, placement),
        "gpu": makes.pop() if placement.size.gpus and len(makes) == 1 else None,
    }


@dataclass(frozen=True)
class _PastJob:
    history: History
    steps: range
    began: float
    ended: float
    placement: str | None
    """None unless it ran on GPUs like those of the forecast."""


class Measured:
    """What a folder knows of jobs like those to come. With no folder, it knows nothing.

    Response lengths hold on any hardware. A step's seconds hold only on like GPUs, with a like placement.
    """

    def __init__(self, folder: Folder | None, gpus: Gpus) -> None:
        self._store = folder.store if folder else None
        self._jobs = _past_jobs(folder, gpus) if folder else {}
        self._evaluated = folder.store.evaluation_keys() if folder else {}
        self._means: dict[tuple[str, str | None, str], float | None] = {}
        self._summaries: dict[tuple[str, str], tuple[int, float | None] | None] = {}

    def response_length(self, config: TrialConfig) -> float | None:
        """Returns the mean tokens of a training response."""
        return self._mean(work_key(config), None, "response_length")

    def step_seconds(self, config: TrialConfig, placement: Placement) -> float | None:
        """Returns the mean seconds of a step."""
        return self._mean(work_key(config), _placement_key(config, placement), "seconds")

    def evaluation(self, stage: Stage, evaluation: EvalSpec) -> tuple[int, float | None] | None:
        """Returns the problems and the mean response length of an evaluation, as last made before a stage."""
        history = stage.spec.history
        for step in reversed([step for step in stage.spec.eval_steps if step <= stage.start]):
            name = history.state(step), evaluation.key
            if self._store and evaluation.key in self._evaluated.get(name[0], ()):
                if name not in self._summaries:
                    self._summaries[name] = _size_of(self._store.evaluation(*name))
                return self._summaries[name]
        return None

    def _mean(self, work: str, placement: str | None, metric: str) -> float | None:
        if (key := (work, placement, metric)) not in self._means:
            values: list[float] = []
            for job in self._jobs.get(work, ()):
                if placement in (None, job.placement) and len(values) < JOBS_READ * STEPS_READ:
                    values += filter(None, (metrics.get(metric) for metrics in self._metrics(job)))
            values = [value for value in values if 0 < value < math.inf]
            self._means[key] = fmean(values) if values else None
        return self._means[key]

    def _metrics(self, job: _PastJob) -> list[Record]:
        """Returns the metrics of some steps of a job. Its first step compiles, and counts only if it is alone."""
        assert self._store
        steps = job.steps[1:] or job.steps
        records = (self._store.step(job.history.state(step)) for step in steps[:: math.ceil(len(steps) / STEPS_READ)])
        # A job that was cut short left its later steps to another, which may have had other hardware.
        return [record["metrics"] for record in records if record and job.began <= record["time"] <= job.ended]


def _size_of(summary: Record | None) -> tuple[int, float | None] | None:
    if not summary or not (problems := sum(level["n"] for level in summary["levels"])):
        return None
    return problems, sum(level["n"] * level.get("response_length", 0) for level in summary["levels"]) / problems or None


def _past_jobs(folder: Folder, gpus: Gpus) -> dict[str, list[_PastJob]]:
    """Returns the jobs that have trained, newest first, by `work_key`."""
    found, trials, stored = defaultdict(list), folder.all_trials(), folder.store.steps_with_metrics()
    next_run = math.inf
    for run in reversed(folder.runs()):
        ends = run.read(layout.ENDED)
        for number, event in sorted(run.read(layout.STARTED).items(), key=lambda item: -int(item[0])):
            if not event.get("work"):  # an earlier release's
                continue
            (start, end), own = event["steps"], [trials[id] for id in event["trials"] if id in trials]
            histories = (history for trial in own for history in (trial.history, trial.warm_history) if history)
            if history := next((h for h in histories if end <= h.steps and h.state(end) == event["state"]), None):
                reached = max((step for step in history.stored_steps(stored) if step <= end), default=0)
                if steps := range(start + 1, reached + 1):
                    ended = ends.get(number, {}).get("time", next_run)
                    placement = event["placement"] if event["gpu"] and _is_like(gpus, *event["gpu"]) else None
                    found[event["work"]].append(_PastJob(history, steps, event["time"], ended, placement))
        next_run = run.record["time"]
    return found


def _is_like(gpus: Gpus, kind: str, memory: int) -> bool:
    """Returns whether a job's GPU, whose `kind` is Ray's name for it, may be the one that `--gpus` means."""
    make = gpus.named.name.split()[0].partition("-")[0] if gpus.named else ""
    return make in kind and abs(memory - gpus.memory) <= SAME_MEMORY * gpus.memory
