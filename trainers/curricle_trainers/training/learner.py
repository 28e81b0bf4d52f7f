"""A network with its optimiser: passes over micro-batches, and the update."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor

from curricle_trainers import distributed
from curricle_trainers.models.packing import split_across_ranks
from curricle_trainers.models.policy import Network
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.runtime import TrainingError
from curricle_trainers.settings import OptimizerConfig

N = TypeVar("N", bound=Network)


@dataclass
class Sample:
    """A prompt and a response to train on."""

    prompt: Tokens
    response: Tokens
    columns: dict[str, Tensor] = field(default_factory=dict)
    """Named values, one for each response token."""
    counts: bool = True
    """False once an estimator has taken it out of the batch."""


@dataclass(frozen=True)
class MicroBatch:
    """The samples of one forward pass. Indexing it by a column's name returns that column of all, end to end."""

    samples: Sequence[Sample]
    device: str

    @property
    def tokens(self) -> tuple[list[Tokens], list[Tokens]]:
        return [s.prompt for s in self.samples], [s.response for s in self.samples]

    @property
    def lengths(self) -> list[int]:
        return [len(sample.response) for sample in self.samples]

    def __contains__(self, name: str) -> bool:
        return name in self.samples[0].columns

    def __getitem__(self, name: str) -> Tensor:
        return torch.cat([sample.columns[name] for sample in self.samples]).to(self.device, torch.float32)


Loss = Callable[[MicroBatch], dict[str, Tensor]]
"""A function that returns named sums over a micro-batch. The one named `loss` is differentiated."""


def _micro_batches(
    network: Network, samples: Sequence[Sample], heartbeat: Callable[[], None]
) -> Iterator[tuple[list[int], MicroBatch]]:
    """Yields this rank's micro-batches, with their samples' indices.

    A batch without indices is one token that only keeps the ranks in step.
    """
    runtime = network.runtime
    if not samples:
        return
    contexts, lengths = [s.prompt[:-1] for s in samples], [len(s.response) for s in samples]
    cut, ranks = network.model.forward_path.micro_batches, distributed.world_size()
    for indices in split_across_ranks(contexts, lengths, runtime.micro_batch_tokens, ranks, cut)[distributed.rank()]:
        heartbeat()
        first = samples[0]
        filler = Sample(first.prompt[:1], first.response[:1], {k: v[:1] for k, v in first.columns.items()})
        yield indices, MicroBatch([samples[i] for i in indices] or [filler], runtime.device)


@torch.no_grad()
def forward_only(
    network: Network,
    samples: Sequence[Sample],
    columns: Callable[[MicroBatch], dict[str, Tensor]],
    heartbeat: Callable[[], None],
) -> None:
    """Runs the samples through a network with no gradient, and adds the resulting columns to them on every rank."""
    found = []
    for indices, batch in _micro_batches(network, samples, heartbeat):
        for name, values in columns(batch).items():
            found += [
                (i, name, part.numpy()) for i, part in zip(indices, values.cpu().split(batch.lengths), strict=False)
            ]
    for share in distributed.all_gather(found):
        for i, name, part in share:
            samples[i].columns[name] = torch.from_numpy(part)


class Learner(Generic[N]):
    """A network with its AdamW optimiser."""

    def __init__(self, network: N, settings: OptimizerConfig, lr: float) -> None:
        self.network, self._settings, self._lr = network, settings, lr
        self._parameters = network.trainable()
        self._optimizer = torch.optim.AdamW(
            self._parameters.values(),
            lr,
            (settings.beta1, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.updates = 0
        """The optimiser's steps since this object was made."""

    def backward(self, samples: Sequence[Sample], loss: Loss, heartbeat: Callable[[], None]) -> dict[str, float]:
        """Accumulates the gradient of `loss` summed over `samples`, and returns its sums over all ranks."""
        sums: Counter[str] = Counter()
        for indices, batch in _micro_batches(self.network, samples, heartbeat):
            parts = loss(batch)
            # FSDP averages the ranks' gradients, and we want their sum.
            (parts["loss"] * (distributed.world_size() if indices else 0)).backward()
            if indices:
                sums.update({name: part.item() for name, part in parts.items()})
        shares = distributed.all_gather(sums)
        return {name: sum(share[name] for share in shares) for name in sorted(set().union(*shares))}

    def update(self, loss: float, lr_factor: float) -> float:
        """Clips the gradient and steps, on zeros if there is none. Returns the norm before clipping."""
        for parameter in self._parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        limit = self._settings.max_grad_norm or math.inf
        norm = distributed.full_tensor(torch.nn.utils.clip_grad_norm_(self._parameters.values(), limit)).item()
        if not (math.isfinite(norm) and math.isfinite(loss)):
            raise TrainingError(f"the loss is {loss} and the gradient's norm is {norm}: check the rewards and train.lr")
        self._optimizer.param_groups[0]["lr"] = self._lr * lr_factor
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.updates += 1
        return norm

    def optimizer_state(self) -> dict[str, Tensor]:
        """Returns the optimiser's own tensors by name, to save or to load into."""
        for parameter in self._parameters.values():
            if parameter not in self._optimizer.state:
                self._optimizer.state[parameter] = {
                    "step": torch.zeros((), device=parameter.device),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        state = self._optimizer.state
        return {f"{name}.{k}": v for name, parameter in self._parameters.items() for k, v in state[parameter].items()}
