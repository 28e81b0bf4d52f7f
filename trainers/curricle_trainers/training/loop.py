"""The training loop. Every rank runs it in step with the others."""

import logging
import time
from dataclasses import replace

import torch

from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers import distributed
from curricle_trainers.engines.base import Engine
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.loading import missing_weights
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Interrupted
from curricle_trainers.settings import seconds
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.alarms import alarms, metrics_by_step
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

SAVES_APART = 20
"""A duration in `checkpoint.every` is stretched to this many times what the last checkpoint took."""


def run_job(job: Job, engine: Engine | None, heartbeat: Heartbeat) -> None:
    """Does a job on this rank, after any warm start or probe that the folder lacks.

    Raises Interrupted if asked to stop, after saving the last whole step.
    """
    store, warm, probe = Store(job.folder), job.spec.warm, job.spec.probe
    if warm and not _usable(store, warm.history.final, WEIGHTS):
        again = replace(job, spec=warm, end=warm.schedule.steps, evaluations={}, keeps_optimizers=True)
        run_job(again, engine, heartbeat)
    # The probe is of the starting weights, whichever step this job goes on from.
    if probe and job.end and not _answered(store, job.spec.history.origin, probe.key):
        run_job(replace(job, end=0, evaluations={0: (probe,)}), engine, heartbeat)
    with GraderSandbox(processes=torch.get_num_threads()) as sandbox:
        TrainingLoop(job, engine, sandbox, heartbeat).run()


class TrainingLoop:
    """Loads a trial's newest checkpoint, and then trains, records, saves and evaluates up to the job's last step."""

    def __init__(self, job: Job, engine: Engine | None, sandbox: GraderSandbox, heartbeat: Heartbeat) -> None:
        self.job, self.heartbeat, self.store = job, heartbeat, Store(job.folder)
        self.history, config = job.spec.history, job.spec.config
        heartbeat.activity = "loading"
        self.step = self.saved_step = heartbeat.step = self._resume_point()
        self.saved_time = time.monotonic()
        # An engine gets the weights rounded to its precision, so a job that only generates needs no more.
        exact = self.step < job.end or any(not found.graded for found in job.evaluations.get(self.step, ()))
        dtype = job.runtime.storage(config.lora) if trains(config) and exact else job.runtime.precision
        model = self._load_initial_model(dtype)
        notices = [missing_weights(model, config.model.name)]
        if notice := model.forward_path.notice:
            notices.append(f"model {config.model.name} ({model.config.model_type}) {notice}")
        if any(notices):
            heartbeat.notice = "\n".join(filter(None, notices))
            log.warning(heartbeat.notice)
        self.policy = Policy(model, job.runtime, config.lora, config.seed, job.spec.trains_vision).shard()
        if self.step:
            checkpoints.load(self.store, self.state, WEIGHTS, self.policy.trainable())
        published = None if job.spec.warm else self.history.origin
        self.rollouts = RolloutManager(self.policy, engine, sandbox, heartbeat, published)
        self._stored_metrics = metrics_by_step(self.store, self.history.state)
        self._writer = checkpoints.Writer(self.store, self._count_checkpoint, self._beat)

    @property
    def state(self) -> str:
        """The name of the state that the policy is in."""
        return self.history.state(self.step)

    def run(self) -> None:
        log.info("From step %d to step %d", self.step, self.job.end)
        self._evaluate()
        if self.step == self.job.end:
            return
        self.heartbeat.activity = "loading"
        trainer = Trainer(self.job, self.policy, self._load_initial_model, self.rollouts, self.heartbeat)
        if self.step:
            self.rollouts.sleep()
            trainer.restore(self.state)
        with self._writer:
            try:
                while self.step < self.job.end:
                    self.heartbeat.activity, began = "training", time.monotonic()
                    if distributed.any_rank(self.heartbeat.stop):
                        raise Interrupted
                    metrics = trainer.step(self.step)
                    self.step += 1
                    self.heartbeat.unsaved = True
                    self._record(metrics, trainer.sampled_groups, time.monotonic() - began)
                    if self.step == self.job.end:
                        self._start_saving(trainer, "evaluates" if self.job.evaluations.get(self.step) else "waits")
                    elif self._checkpoint_is_due():
                        self._start_saving(trainer, "trains")
                    self._evaluate()
            except Interrupted:
                self._start_saving(trainer, "waits")
                self._finish_saving()
                raise
            self._finish_saving()

    def _resume_point(self) -> int:
        """Returns the latest step with a sound checkpoint. Only its weights matter if no training is left."""
        end, saved = self.job.end, self.store.checkpointed({name for name, _ in self.history.segments})
        steps = distributed.all_gather([step for step in self.history.stored_steps(saved) if step <= end])[0]
        for step in reversed(steps):
            state = self.history.state(step)
            if step < end and distributed.any_rank(self.store.part_path(state, TRAINING) is None):
                log.info("Checkpoint %s has no optimiser to go on with; going back to the one before", state)
            elif _usable(self.store, state, WEIGHTS) and (step == end or _usable(self.store, state, TRAINING)):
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
                    evaluate(self.store, self.state, evaluation, self.rollouts, self.job.runtime, self._await_weights)
                else:
                    measure_loss(self.store, self.state, evaluation, self.policy, self.heartbeat, self._await_weights)
                self.heartbeat.evaluating = None

    def _await_weights(self) -> None:
        """Holds back an evaluation's record until the checkpoint is whole, since a replay may round otherwise."""
        if self.saved_step == self.step:
            evaluating, self.heartbeat.evaluating = self.heartbeat.evaluating, None  # a failed write is not its fault
            activity = self.heartbeat.activity
            self._finish_saving()
            self.heartbeat.activity, self.heartbeat.evaluating = activity, evaluating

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
        every, busy = self.job.spec.config.checkpoint.every, self._writer.is_busy()
        if isinstance(every, int):
            return self.step % every == 0
        interval = max(seconds(every), SAVES_APART * self._writer.seconds)
        return not busy and distributed.any_rank(time.monotonic() - self.saved_time >= interval)

    def _start_saving(self, trainer: Trainer, meanwhile: checkpoints.Meanwhile) -> None:
        """Begins the present state's checkpoint, unless it has been begun."""
        if self.step > self.saved_step:
            self.heartbeat.activity = "saving"
            self.saved_step, self.saved_time = self.step, time.monotonic()
            finished = self.step == self.history.steps and not self.job.keeps_optimizers
            parts, scalars = trainer.checkpoint(finished and self.job.spec.config.checkpoint.final == "weights")
            self._writer.start(self.state, parts, scalars, meanwhile)

    def _finish_saving(self) -> None:
        """Waits for the present state's checkpoint."""
        self.heartbeat.activity = "saving"
        self._writer.wait()
        self.heartbeat.unsaved = False

    def _count_checkpoint(self) -> None:
        self.heartbeat.checkpoints += 1

    def _beat(self) -> None:
        self.heartbeat.beats += 1


def _answered(store: Store, state: str, key: str) -> bool:
    """Returns whether an evaluation's summary and completions can both be read. One rank checks for all."""
    whole = distributed.rank() != 0 or (
        store.evaluation(state, key) and find_completions(store, state, key) is not None
    )
    return not distributed.any_rank(not whole)


def _usable(store: Store, state: str, part: str) -> bool:
    """Returns whether a part of a checkpoint is sound. The first rank deletes damaged weights."""
    if checkpoints.is_sound(store, state, part):
        return True
    if distributed.rank() == 0 and (marker := store.checkpoint(state)):
        log.warning("Checkpoint %s is damaged or incomplete; going back to the one before", state)
        # A pack's marker has no weights to begin with, and is what says that its trial was trained.
        # Another node may only have an old view of the folder, so its word is not enough to delete on.
        if part == WEIGHTS and store.part_path(state, WEIGHTS) and not store.verify(state, WEIGHTS):
            store.delete_attempt(state, marker["attempt"])
    distributed.all_gather(None)  # no rank looks at the folder again before that
    return False
