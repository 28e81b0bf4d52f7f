"""What every rollout engine offers: tokens in, tokens out, and new weights."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from curricle_trainers.job import Runtime
from curricle_trainers.packing import Tokens

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    id: int
    prompt: Tokens
    seed: int
    max_tokens: int


@dataclass(frozen=True)
class Sampling:
    temperature: float
    """0 is greedy."""
    top_p: float
    stops: frozenset[int]


@dataclass(frozen=True)
class Completion:
    id: int
    tokens: Tokens
    """With the stop token, if one came."""
    logprobs: Sequence[float]
    """After temperature and top-p."""
    truncated: bool
    version: str | None
    """Of the weights that made it."""
    entropies: Sequence[float] = ()
    """Of the whole distribution at each token, after temperature. An engine may report them when top-p is below 1."""


class Engine(Protocol):
    replicas: int
    """How many copies of the model work on the requests."""

    def load_weights(self, weights: Iterable[tuple[str, "Tensor"]], version: str | None) -> None:
        """Takes any of the model's tensors, under transformers' names."""

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields whenever it makes progress, with whatever has just finished."""


def start_engine(runtime: Runtime) -> Engine:
    if runtime.engine == "vllm":
        from curricle_trainers.rollout.vllm_engine import VllmEngine

        return VllmEngine(runtime)
    from curricle_trainers.rollout.torch_engine import TorchEngine

    return TorchEngine(runtime)
