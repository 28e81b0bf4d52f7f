"""What every rollout engine offers: tokens in, tokens out, and new weights."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from curricle_datasets.core.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    """One response to sample."""

    id: int
    prompt: tuple[int, ...]
    seed: int
    max_tokens: int


@dataclass(frozen=True)
class Sampling:
    """How all the responses of a call are sampled."""

    temperature: float
    """0 is greedy."""
    top_p: float
    stops: frozenset[int]


@dataclass(frozen=True)
class Completion:
    """The response to the request with the same `id`.

    It keeps its sequences as arrays of four bytes a value, since every rank holds all the responses of a step.
    """

    id: int
    tokens: Sequence[int]
    """Its tokens, with the stop token, if one came."""
    logprobs: Sequence[float]
    """The log-prob of each token, after temperature and top-p."""
    truncated: bool
    version: str | None
    """The name of the weights that made it."""
    entropies: Sequence[float] = ()
    """The entropy of the whole distribution at each token, after temperature. Optional, and used under top-p."""

    def __post_init__(self) -> None:
        for name, typecode in (("tokens", "i"), ("logprobs", "f"), ("entropies", "f")):
            object.__setattr__(self, name, array(typecode, getattr(self, name)))


class Engine(Protocol):
    """Samples responses from a copy of the policy."""

    replicas: int
    """How many copies of the model work on the requests."""

    def load_weights(self, weights: Iterable[tuple[str, "Tensor"]], version: str | None) -> None:
        """Takes any of the model's tensors, under transformers' names."""

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields whenever it makes progress, with whatever has just finished."""


class SleepingEngine(Engine, Protocol):
    """An engine that can leave its GPU's memory to the trainer."""

    def sleep(self) -> None:
        """Frees its weights and its cache. It must be given all the weights before it generates again."""


@runtime_checkable
class DetachedEngine(SleepingEngine, Protocol):
    """A rank's handle on engines in other processes, which start while the rank loads the policy."""

    def connect(self) -> bool:
        """Waits until they are ready, and returns whether they hold the published weights. Every rank calls it."""


@dataclass(frozen=True)
class EngineSpec:
    """A rollout engine, and the traits by which jobs are sized and placed without importing it."""

    start: Callable[..., Engine]
    """Takes the job's `Runtime`, loads the model and returns the engine."""
    own_process: bool = False
    """It cannot live in a rank's process, so it gets one beside it, with its own copy of the weights."""
    keeps_cache: bool = False
    """It holds its KV cache while the trainer runs."""
    package: str | None = None
    """A module that must be installed where jobs run. Curricle's extra of that name installs it."""
    batch_tokens: int = 0
    """The tokens of one forward pass, if the engine fixes them itself and ignores `train.micro_batch_tokens`."""
    gpu_default: bool = False
    """`auto` picks it on GPUs, where it is installed."""
    sleeps: bool = False
    """It is a `SleepingEngine`. Only one in its own process is put to sleep."""
    copies_weights: bool = False
    """`load_weights` keeps none of the tensors that it is given, so they may be views of a buffer that is reused."""


ENGINES: Registry[EngineSpec] = Registry("rollout engine")
DEFAULT_ENGINE = "torch"


class NamesEngine(Protocol):
    """A job's `Runtime`, as far as this module reads it."""

    @property
    def engine(self) -> str: ...


def start_engine(runtime: NamesEngine) -> Engine:
    """Returns the engine that `runtime` names, with the published model loaded."""
    return ENGINES[runtime.engine].start(runtime)


def installed_engines() -> frozenset[str]:
    """Returns the names of the engines that this machine can start."""
    return frozenset(name for name in ENGINES.versions if find_spec(ENGINES[name].package or __name__))


def auto_engine(gpus: bool, installed: Collection[str]) -> str:
    """Returns the engine that `rollout.engine: auto` stands for."""
    preferred = (name for name in sorted(installed) if gpus and ENGINES[name].gpu_default)
    return next(preferred, DEFAULT_ENGINE)
