"""A network with its optimiser: passes over micro-batches, and the update."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor

from curricle_trainers import distributed
from curricle_trainers.models import sharding
from curricle_trainers.models.packing import split_across_ranks
from curricle_trainers.models.policy import Network
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.runtime import TrainingError
from curricle_trainers.settings import OptimizerConfig
from curricle_trainers.training.optimizer import AdamW

N = TypeVar("N", bound=Network)


@dataclass
class Sample:
    """A prompt and a response to train on."""

    prompt: Tokens
    response: Sequence[int]
    """An engine's responses stay arrays, since a step may hold tens of millions of their tokens."""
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
        return [s.prompt for s in self.samples], [tuple(s.response) for s in self.samples]

    @property
    def lengths(self) -> list[int]:
        return [len(sample.response) for sample in self.samples]

    def __contains__(self, name: str) -> bool:
        return name in self.samples[0].columns

    def __getitem__(self, name: str) -> Tensor:
        column = torch.cat([sample.columns[name] for sample in self.samples]).float()
        # A copy from memory that is not pinned may wait for the GPU to finish its work.
        return (column.pin_memory() if self.device == "cuda" else column).to(self.device, non_blocking=True)


Loss = Callable[[MicroBatch], dict[str, Tensor]]
"""A function that returns named sums over a micro-batch. The one named `loss` is differentiated."""


def _micro_batches(network: Network, samples: Sequence[Sample]) -> list[tuple[list[int], MicroBatch]]:
    """Returns this rank's micro-batches, with their samples' indices.

    A batch without indices is one token that only keeps the ranks in step.
    """
    runtime = network.runtime
    if not samples:
        return []
    contexts, lengths = [s.prompt[:-1] for s in samples], [len(s.response) for s in samples]
    cut, ranks = network.model.forward_path.micro_batches, distributed.world_size()
    first = samples[0]
    filler = Sample(first.prompt[:1], first.response[:1], {k: v[:1] for k, v in first.columns.items()})
    mine = split_across_ranks(contexts, lengths, runtime.micro_batch_tokens, ranks, cut)[distributed.rank()]
    return [(indices, MicroBatch([samples[i] for i in indices] or [filler], runtime.device)) for indices in mine]


@torch.no_grad()
def forward_only(
    network: Network,
    samples: Sequence[Sample],
    columns: Callable[[MicroBatch], dict[str, Tensor]],
    heartbeat: Callable[[], None],
) -> None:
    """Runs the samples through a network with no gradient, and adds the resulting columns to them on every rank."""
    mine: list[int] = []
    found: dict[str, list[Tensor]] = defaultdict(list)
    for indices, batch in _micro_batches(network, samples):
        heartbeat()
        mine += indices
        for name, values in columns(batch).items():
            if indices:
                found[name].append(values)
    arrays = {name: torch.cat(parts).cpu().numpy() for name, parts in found.items()}
    for indices, share in distributed.all_gather((mine, arrays)):
        lengths = [len(samples[i].response) for i in indices]
        for name, array in share.items():
            for i, part in zip(indices, torch.from_numpy(array).split(lengths), strict=True):
                samples[i].columns[name] = part


class Learner(Generic[N]):
    """A network with its AdamW optimiser."""

    def __init__(self, network: N, settings: OptimizerConfig, lr: float) -> None:
        self.network, self._settings, self._lr = network, settings, lr
        self._parameters = network.trainable()
        self._optimizer = AdamW(self._parameters, settings, "optimizer" in network.runtime.offload)
        self.updates = 0
        """The optimiser's steps since this object was made."""

    def backward(self, samples: Sequence[Sample], loss: Loss, heartbeat: Callable[[], None]) -> dict[str, float]:
        """Accumulates the gradient of `loss` summed over `samples`, and returns its sums over all ranks."""
        found: dict[str, list[Tensor]] = defaultdict(list)
        batches = _micro_batches(self.network, samples)
        for count, (indices, batch) in enumerate(batches, start=1):
            heartbeat()
            sharding.reduce_across_copies(self.network, count == len(batches))
            parts = loss(batch)
            # FSDP averages the ranks' gradients, and we want their sum.
            (parts["loss"] * (distributed.world_size() if indices else 0)).backward()
            if indices:
                for name, part in parts.items():
                    found[name].append(part.detach())
        # Reading a value waits for the device, so none is read until all the micro-batches are queued.
        sums = Counter({name: sum(torch.stack(parts).tolist()) for name, parts in found.items()})
        shares = distributed.all_gather(sums)
        return {name: sum(share[name] for share in shares) for name in sorted(set().union(*shares))}

    def update(self, loss: float, lr_factor: float) -> float:
        """Clips the gradient and steps, on zeros if there is none. Returns the norm before clipping."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters.values()]
        total = distributed.full_tensor(torch.nn.utils.get_total_norm(gradients))
        norm, limit = total.item(), self._settings.max_grad_norm or math.inf
        if not (math.isfinite(norm) and math.isfinite(loss)):
            raise TrainingError(f"the loss is {loss} and the gradient's norm is {norm}: check the rewards and train.lr")
        # This is `clip_grad_norm_`'s factor, which the optimiser applies without a pass of its own over the gradients.
        divisor = (total + 1e-6) / limit if norm + 1e-6 > limit else None
        self._optimizer.step(gradients, self._lr * lr_factor, divisor)
        for parameter in self._parameters.values():
            parameter.grad = None
        self.updates += 1
        return norm

    def optimizer_state(self) -> dict[str, Tensor]:
        """Returns the optimiser's own tensors by name, to save or to load into."""
        return self._optimizer.state()
