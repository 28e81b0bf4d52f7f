"""The objective of supervised fine-tuning."""

from collections.abc import Callable, Sequence

from torch import Tensor

from curricle_trainers.models.policy import Policy
from curricle_trainers.training.learner import Learner, MicroBatch, Sample
from curricle_trainers.training.objective import Objective, StepResult


class SupervisedFineTuning(Objective):
    """Teaches each problem's trace and answer."""

    def step(self, step: int) -> StepResult:
        context, data = self.context, self.context.data
        indices = context.batch(step)
        samples = [Sample(data.prompts[i], data.targets[i]) for i in indices]
        metrics = sft_update(context.actor, samples, context.spec.schedule.lr_factor(step), context.heartbeat)
        return StepResult(indices, samples, metrics)


def sft_update(
    actor: Learner[Policy], samples: Sequence[Sample], lr_factor: float, beat: Callable[[], None]
) -> dict[str, float]:
    """Makes one update on the mean of -log p over the responses' tokens, and returns its metrics."""
    tokens = sum(len(sample.response) for sample in samples)

    def loss(batch: MicroBatch) -> dict[str, Tensor]:
        return {"loss": -actor.network(*batch.tokens).logprobs.sum() / tokens}

    metrics = actor.backward(samples, loss, beat)
    return metrics | {
        "grad_norm": actor.update(metrics["loss"], lr_factor),
        "response_length": tokens / len(samples),
    }
