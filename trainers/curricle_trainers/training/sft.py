"""A step of supervised fine-tuning: the mean loss of the responses' tokens."""

from collections.abc import Callable, Sequence

from torch import Tensor

from curricle_trainers.models.policy import Policy
from curricle_trainers.training.learner import Learner, MicroBatch, Sample


def sft_update(
    actor: Learner[Policy], samples: Sequence[Sample], lr_factor: float, beat: Callable[[], None]
) -> dict[str, float]:
    tokens = sum(len(sample.response) for sample in samples)

    def loss(batch: MicroBatch) -> dict[str, Tensor]:
        return {"loss": -actor.network(*batch.tokens).logprobs.sum() / tokens}

    metrics = actor.backward(samples, loss, beat)
    return metrics | {
        "grad_norm": actor.update(metrics["loss"], lr_factor),
        "response_length": tokens / len(samples),
    }
