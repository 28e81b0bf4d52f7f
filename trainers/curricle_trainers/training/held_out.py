"""Evaluates data that has no grader, by the loss that SFT would have on it."""

import math

from curricle_datasets.core.errors import InputError
from curricle_trainers import distributed
from curricle_trainers.data.problems import ProblemSet
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Heartbeat, Interrupted, TrainingError
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.measures import HELD_OUT_LOSS
from curricle_trainers.training.learner import forward_only
from curricle_trainers.training.sft import samples_of, taught_tokens, token_losses

PROBLEMS_AT_ONCE = 256
"""The most problems whose tokens are held at a time."""


def loss_rows(data: ProblemSet, policy: Policy, heartbeat: Heartbeat) -> list[Record]:
    """Returns a row for each problem, with the mean of -log p over its taught tokens. Every rank must call it."""

    def beat() -> None:
        heartbeat.beats += 1
        if distributed.any_rank(heartbeat.stop):
            raise Interrupted

    rows = []
    for start in range(0, len(data.problems), PROBLEMS_AT_ONCE):
        by_problem = {index: samples_of(data, index) for index in range(len(data.problems))[start:][:PROBLEMS_AT_ONCE]}
        samples = [sample for own in by_problem.values() for sample in own]
        forward_only(policy, samples, lambda batch: {"loss": token_losses(policy, batch)}, beat)
        for index, own in by_problem.items():
            problem = data.problems[index]
            reply = problem.completion or problem.trace or problem.answer
            if not reply and problem.completion is None:
                raise InputError(f"{data.source}: {problem.problem[:60]!r} has no reply on which to measure a loss")
            loss = sum(sample.columns["loss"].double().sum().item() for sample in own) / taught_tokens(own)
            if not math.isfinite(loss):
                raise TrainingError(f"the held-out loss is {loss}: check train.lr")
            rows.append({"index": index, "sample": 0, "answer": reply, "metrics": {HELD_OUT_LOSS: loss}})
    return rows
