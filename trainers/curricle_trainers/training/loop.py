"""The training loop. Every rank runs it in step with the others."""

import logging
import time
from dataclasses import replace
from functools import cache

from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers import distributed
from curricle_trainers.engines.base import Engine
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Interrupted
from curricle_trainers.settings import seconds
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.alarms import alarms, step_metrics
from curricle_trainers.storage.evaluations import find_completions
from curricle_trainers.storage.files import Record, write_json
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.rollouts import write_rollouts
from curricle_trainers.storage.store import Store
from curricle_trainers.training.evaluate import evaluate, measure_loss
from curricle_trainers.training.trainer import Trainer
from curricle_trainers.training.weights import merged_model
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.normalize import trains

log = logging.getLogger(__name__)


def run_job(job: Job, engine: Engine | None, heartbeat: Heartbeat) -> None:
    """Does a job on this rank, after any warm start or probe that the folder lacks.

    Raises Interrupted if asked to stop, after saving the last whole step.
    """
    store, warm, probe = Store(job.folder), job.spec.warm, job.spec.probe
    if warm and not _usable(store, warm.history.final, WEIGHTS):
        run_job(replace(job, spec=warm, end=warm.schedule.steps, evaluations={}), engine, heartbeat)
    # The probe is of the starting weights, whichever step this job goes on from.
    if probe and job.end and not _answered(store, job.spec.history.origin, probe.key):
        run_job(replace(job, end=0, evaluations={0: (probe,)}), engine, heartbeat)
    with GraderSandbox() as sandbox:
        TrainingLoop(job, engine, sandbox, heartbeat).run()


class TrainingLoop:
    """Loads a trial's newest checkpoint, and then trains, records, saves and evaluates up to the job's last step."""

    def __init__(self, job: Job, engine: Engine | None, sandbox: GraderSandbox, heartbeat: Heartbeat) -> None:
        self.job, self.heartbeat, self.store = job, heartbeat, Store(job.folder)
        self.history, config = job.spec.history, job.spec.config
        heartbeat.activity = "loading"
        self.step = self.saved_step = heartbeat.step = self._resume_point()
        self.saved_time = time.monotonic()
        dtype = job.runtime.storage(config.lora) if trains(config) else job.runtime.precision
        model = self._load_initial_model(dtype)
        if notice := model.forward_path.notice:
            heartbeat.notice = f"model {config.model.name} ({model.config.model_type}) {notice}"
            log.warning(heartbeat.notice)
        self.policy = Policy(model, job.runtime, config.lora, config.seed, job.spec.trains_vision).shard()
        if self.step:
            checkpoints.load(self.store, self.state, WEIGHTS, self.policy.trainable())
        self.rollouts = RolloutManager(self.policy, engine, sandbox, heartbeat)
        self._stored_metrics = cache(lambda step: step_metrics(self.store, self.history.state(step)))

    @property
    def state(self) -> str:
        """The name of the state that the policy is in."""
        return self.history.state(self.step)

    def run(self) -> None:
        log.info("From step %d to step %d", self.step, self.job.end)
        self._evaluate()
        if self.step == self.job.end:
            return
        trainer = Trainer(self.job, self.policy, self._load_initial_model, self.rollouts, self.heartbeat)
        if self.step:
            trainer.restore(self.state)
        try:
            while self.step < self.job.end:
                self.heartbeat.activity, began = "training", time.monotonic()
                if distributed.any_rank(self.heartbeat.stop):
                    raise Interrupted
                metrics = trainer.step(self.step)
                self.step += 1
                self._record(metrics, trainer.sampled_groups, time.monotonic() - began)
                if self.step == self.job.end or self._checkpoint_is_due():
                    self._save(trainer)
                self._evaluate()
        except Interrupted:
            self._save(trainer)
            raise

    def _resume_point(self) -> int:
        """Returns the latest step with a sound checkpoint. Only its weights matter if no training is left."""
        end, saved = self.job.end, self.store.checkpointed({name for name, _ in self.history.segments})
        steps = distributed.all_gather([step for step in self.history.stored_steps(saved) if step <= end])[0]
        for step in reversed(steps):
            state = self.history.state(step)
            if _usable(self.store, state, WEIGHTS) and (step == end or _usable(self.store, state, TRAINING)):
                return step
        return 0

    def _load_initial_model(self, dtype: str) -> CausalLM:
        warm = self.job.spec.warm
        stages = [(warm.history.final, warm.config.lora)] if warm else []
        return merged_model(self.store, self.job.runtime, dtype, *stages)

    def _evaluate(self) -> None:
        for evaluation in self.job.evaluations.get(self.step, ()):
            if not _answered(self.store, self.state, evaluation.key):
                self.heartbeat.activity, self.heartbeat.evaluating = f"evaluating {evaluation.name}", evaluation.key
                log.info("Step %d: evaluating %s", self.step, evaluation.name)
                if evaluation.graded:
                    evaluate(self.store, self.state, evaluation, self.rollouts, self.job.runtime)
                else:
                    measure_loss(self.store, self.state, evaluation, self.policy, self.heartbeat)
                self.heartbeat.evaluating = None

    def _record(self, metrics: dict[str, float], groups: list[Record], elapsed: float) -> None:
        metrics |= {"seconds": elapsed, "tokens_per_second": metrics["tokens"] / elapsed}
        # Figures for each level, as in `reward/d03`, would make the line several times as long.
        figures = (f"{name} {value:.4g}" for name, value in metrics.items() if "/" not in name)
        log.info("Step %d: %s", self.step, ", ".join(figures))
        # A replayed step keeps its first record, whose time MLflow may already have.
        if distributed.rank() == 0 and self.store.step(self.state) is None:
            if groups:  # first, so that the step's record vouches for them
                write_rollouts(self.store, self.state, groups)
            write_json(self.store.step_path(self.state), {"time": time.time(), "metrics": metrics})
        self.heartbeat.step, self.heartbeat.metrics = self.step, metrics
        if distributed.rank() == 0:
            self._raise_alarms()

    def _raise_alarms(self) -> None:
        warnings = tuple(alarms(self._stored_metrics, self.step))
        for warning in warnings:
            if warning not in self.heartbeat.warnings:
                log.warning("After step %d, %s", self.step, warning)
        self.heartbeat.warnings = warnings

    def _checkpoint_is_due(self) -> bool:
        every = self.job.spec.config.checkpoint.every
        if isinstance(every, int):
            return self.step % every == 0
        return distributed.any_rank(time.monotonic() - self.saved_time >= seconds(every))

    def _save(self, trainer: Trainer) -> None:
        if self.step > self.saved_step:
            self.heartbeat.activity = "saving"
            trainer.save(self.state)
            self.saved_step, self.saved_time = self.step, time.monotonic()
            self.heartbeat.checkpoints += 1


def _answered(store: Store, state: str, key: str) -> bool:
    """Returns whether an evaluation's summary and completions can both be read. One rank checks for all."""
    whole = distributed.rank() != 0 or (
        store.evaluation(state, key) and find_completions(store, state, key) is not None
    )
    return not distributed.any_rank(not whole)


def _usable(store: Store, state: str, part: str) -> bool:
    """Returns whether a part of a checkpoint is sound. One rank checks for all, and deletes damaged weights."""
    sound = distributed.rank() != 0 or store.verify(state, part)
    if not sound and (marker := store.checkpoint(state)):
        log.warning("Checkpoint %s is damaged or incomplete; going back to the one before", state)
        # A pack's marker has no weights to begin with, and is what says that its trial was trained.
        if part == WEIGHTS and store.part_path(state, WEIGHTS):
            store.delete_attempt(state, marker["attempt"])
    return not distributed.any_rank(not sound)
