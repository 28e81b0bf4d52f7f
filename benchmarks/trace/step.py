"""Traces one step's updates: the real networks, losses and optimisers of one rank, on fake tensors."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoConfig

from benchmarks.trace.fake import Counts, FakeDevice
from benchmarks.trace.gpu_path import first_rank_of, gpu_kernels
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.models.architecture import CausalLM, language_model, on_meta_device
from curricle_trainers.models.packed_path import PackedPath, use_our_attention
from curricle_trainers.models.policy import Critic, Network, Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings, TrialConfig
from curricle_trainers.training.learner import Learner, N, Sample
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.training.sft import sft_update
from curricle_trainers.trial.normalize import is_rl

FEW = 3
"""The fewest layers with a first, a middle and a last."""


class Batch(NamedTuple):
    """One rank's samples. RL has `algorithm.group_size` responses to each prompt, and SFT has one."""

    prompts: int
    prompt_tokens: int
    response_tokens: int


class Moment(NamedTuple):
    """A stretch of a step. It begins with a section, when a forward pass ends, or when a pass reaches a block."""

    section: str
    backward: bool = False
    block: int | None = None


@dataclass(frozen=True)
class Trace:
    """What one rank's updates ask of its GPU."""

    peaks: dict[Moment, int]
    """The most bytes of tensors at each moment, without the engine's."""
    network_syncs: int
    """How often the host waits inside a network's forward or backward pass."""
    counts: dict[str, Counts]
    """The work of the `actor`'s and the `critic`'s micro-batches, of `scoring` passes, and of each `update`."""

    @property
    def peak(self) -> int:
        """The most bytes of tensors at any moment."""
        return max(self.peaks.values())


def trace(model: dict[str, Any], config: TrialConfig, runtime: Runtime, ranks: int, batch: Batch) -> Trace:
    """Returns the trace of a step after the first, for a model's config.json and a GPU job's runtime.

    Each micro-batch finds the gradient of an earlier one, so a batch that fills one shows the peak of any.
    """
    step = _Step(model, config, replace(runtime, device="cpu"))
    with _collected(), first_rank_of(ranks), gpu_kernels(step.device), step.device.running():
        step.run(batch)
    counts = {name: counted for name, counted in step.device.counts.items() if name}
    return Trace(dict(step.device.peaks), step.network_syncs, counts)


def extrapolate(model: dict[str, Any], config: TrialConfig, runtime: Runtime, ranks: int, batch: Batch) -> Trace:
    """Returns the whole model's trace from two of a few layers, with only the moments nearest to each end of a pass.

    Every count, and the memory at each moment, is linear in the number of layers. The peak is not, since it moves from
    one moment to another.
    """
    few, more = (trace(model | {"num_hidden_layers": n}, config, runtime, ranks, batch) for n in (FEW, FEW + 1))
    added = model["num_hidden_layers"] - FEW

    def line(first: int, second: int) -> int:
        return first + added * (second - first)

    peaks = {}
    for moment, peak in few.peaks.items():
        if moment.block is None or moment.block < FEW - 1:
            peaks[moment] = line(peak, more.peaks[moment])
        if moment.block:  # the block that is as far from the last
            further = more.peaks[moment._replace(block=moment.block + 1)]
            peaks[moment._replace(block=moment.block + added)] = line(peak, further)
    counts = {name: Counts(*map(line, astuple(own), astuple(more.counts[name]))) for name, own in few.counts.items()}
    return Trace(peaks, line(few.network_syncs, more.network_syncs), counts)


@contextmanager
def _collected() -> Iterator[None]:
    """Frees the reference cycles that are made meanwhile, as networks are, without searching older objects."""
    gc.freeze()
    try:
        yield
        gc.collect()
    finally:
        gc.unfreeze()


class _Step:
    """Builds a trial's networks as its objective does, and names the sections of their work."""

    def __init__(self, model: dict[str, Any], config: TrialConfig, runtime: Runtime) -> None:
        self._model, self._config, self._runtime = model, config, runtime
        self.device = FakeDevice()
        self.device.on_sync = self._on_sync
        self.network_syncs = 0
        self._in_forward = False

    def run(self, batch: Batch) -> None:
        config, runtime = self._config, self._runtime
        actor = self._learner("actor", Policy)
        if not is_rl(config):
            self.device.peaks.clear()
            with self._section(""):
                sft_update(actor, _samples(batch, 1), 1.0, lambda: None)
            return
        critic = self._learner("critic", Critic) if ALGORITHMS[config.algorithm.name].critic else None
        reference = None
        if config.algorithm.kl_coef and not config.lora.rank:
            frozen = Policy(self._load(runtime.precision), runtime, LoraSettings(), 0).requires_grad_(False)
            reference = self._watched(frozen.shard())
        samples = _samples(batch, config.algorithm.group_size)
        rewards = [float(i) ** 2 for i in range(1, len(samples) + 1)]  # none is its group's mean
        gradient = PolicyGradient(config, actor, critic, reference, lambda: None)
        self.device.peaks.clear()  # these networks began whole, and a job's are loaded as shards
        with self._section("scoring"):
            gradient.update(samples, rewards, [True] * len(samples), 1.0, 1.0)

    def _load(self, dtype: str) -> CausalLM:
        model = on_meta_device(AutoConfig.for_model(**self._model, dtype=dtype))
        model.to_empty(device="cpu").tie_weights()
        model.vision, model.forward_path = None, PackedPath()
        use_our_attention(model)
        return model

    def _learner(self, name: str, kind: type[Network]) -> Any:
        config, runtime = self._config, self._runtime
        network = kind(self._load(runtime.storage(config.lora)), runtime, config.lora, 0).shard()
        learner: Any = Learner(self._watched(network), config.train, config.train.lr)
        learner.update(0.0, 1.0)  # the optimiser's state is made by its first step
        backward = learner.backward

        def later_backward(*args: Any) -> Any:
            with self._section(""):
                for parameter in network.trainable().values():
                    parameter.grad = torch.empty_like(parameter)
            with self._section(name):
                return backward(*args)

        learner.backward, learner.update = later_backward, self._section("update")(learner.update)
        return learner

    def _watched(self, network: N) -> N:
        network.register_forward_pre_hook(lambda *_: setattr(self, "_in_forward", True), prepend=True)
        network.register_forward_hook(self._leave_network)
        for index, block in enumerate(language_model(network.model).layers):
            block.register_forward_pre_hook(partial(self._enter_block, index), prepend=True)
            block.register_forward_hook(partial(self._leave_block, index), prepend=True)
        return network

    def _leave_network(self, *_: Any) -> None:
        self._in_forward, self.device.moment = False, Moment(self.device.section, backward=True)

    def _enter_block(self, index: int, *_: Any) -> None:
        if self._in_forward:
            self.device.moment = Moment(self.device.section, False, index)

    def _leave_block(self, index: int, block: Any, inputs: Any, output: Tensor) -> None:
        if self._in_forward and output.requires_grad:
            moment = Moment(self.device.section, True, index)
            output.register_hook(lambda _: setattr(self.device, "moment", moment))

    @contextmanager
    def _section(self, name: str) -> Iterator[None]:
        outer = self.device.section
        self.device.section, self.device.moment = name, Moment(name)
        yield
        self.device.section, self.device.moment = outer, Moment(outer)

    def _on_sync(self) -> None:
        self.network_syncs += self._in_forward or torch._C._current_graph_task_id() != -1


def _samples(batch: Batch, group_size: int) -> list[Sample]:
    """Returns the samples, in groups. The prompts share no prefix, which is the worst case."""
    return [
        Sample(
            (prompt,) * batch.prompt_tokens,
            (0,) * batch.response_tokens,
            {"rollout_logprobs": torch.zeros(batch.response_tokens)},
        )
        for prompt in range(batch.prompts)
        for _ in range(group_size)
    ]
