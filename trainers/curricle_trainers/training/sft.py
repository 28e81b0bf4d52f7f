"""The objective of supervised fine-tuning."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from curricle_trainers.data.lessons import lessons
from curricle_trainers.data.problems import ProblemSet
from curricle_trainers.models.policy import Policy
from curricle_trainers.training.learner import Learner, MicroBatch, Sample
from curricle_trainers.training.objective import Objective, StepResult

TAUGHT = "taught"
"""The column that is 1 at the assistant's tokens, and 0 at those of the turns in between. Without it, all count."""


class SupervisedFineTuning(Objective):
    """Teaches each problem's trace and answer, its completion, or every reply of its conversation."""

    def step(self, step: int) -> StepResult:
        context = self.context
        indices = context.batch(step)
        samples = [sample for index in indices for sample in samples_of(context.data, index)]
        metrics = sft_update(context.actor, samples, context.spec.schedule.lr_factor(step), context.heartbeat)
        return StepResult(indices, samples, metrics | {"response_length": taught_tokens(samples) / len(indices)})


def samples_of(data: ProblemSet, index: int) -> list[Sample]:
    """Returns the samples that teach one problem."""
    return [Sample(own.prompt, own.response, {TAUGHT: torch.tensor(own.taught)}) for own in lessons(data, index)]


def taught_tokens(samples: Sequence[Sample]) -> int:
    """Returns the number of tokens on which the loss is taken."""
    return sum(int(own.columns[TAUGHT].sum()) if TAUGHT in own.columns else len(own.response) for own in samples)


def token_losses(policy: Policy, batch: MicroBatch) -> Tensor:
    """Returns -log p at each taught token of a micro-batch's responses, and 0 at the others, [N]."""
    losses: Tensor = -policy(*batch.tokens).logprobs
    return losses * batch[TAUGHT] if TAUGHT in batch else losses


def sft_update(
    actor: Learner[Policy], samples: Sequence[Sample], lr_factor: float, beat: Callable[[], None]
) -> dict[str, float]:
    """Makes one update on the mean of -log p over the taught tokens, and returns its metrics."""
    tokens = taught_tokens(samples)
    metrics = actor.backward(samples, lambda batch: {"loss": token_losses(actor.network, batch).sum() / tokens}, beat)
    return metrics | {"grad_norm": actor.update(metrics["loss"], lr_factor)}
