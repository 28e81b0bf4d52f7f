"""How a job computes, how it is watched and stopped, and the errors that end it."""

from dataclasses import dataclass, field
from typing import Any, Self

from curricle_trainers.settings import FastPath, LoraSettings, Offloaded, TrialConfig

HEAD_TOKENS = {"cpu": 512, "cuda": 1024}
"""The trainer holds logits for this many tokens at a time."""
PACKED_BYTES = 2**32
"""On CPUs, the torch engine decodes with a packed copy of a model of up to this size."""
MAX_ROWS = 256
"""An engine decodes this many sequences at a time, at most."""


class Interrupted(Exception):
    """The job was asked to stop."""


class TrainingError(RuntimeError):
    """Training cannot go on, and would fail in the same way if tried again."""


class SleepError(TrainingError):
    """The engine cannot sleep, in a job whose size counts on it. The argument is the cause."""


def auto_precision(gpus: bool) -> str:
    """Returns the precision that `train.precision: auto` stands for."""
    return "bfloat16" if gpus else "float32"


@dataclass(frozen=True)
class Runtime:
    """How to compute, with every `auto` settled."""

    model: str
    """A hub id or a folder."""
    revision: str | None = None
    device: str = "cpu"
    precision: str = "float32"
    engine: str = "torch"
    micro_batch_tokens: int = 1024
    gradient_checkpointing: bool = False
    cache_bytes: int = 2**30
    """The size of each engine's KV cache."""
    engine_sleeps: bool = False
    """Whether an engine beside a rank gives up its weights and cache while the trainer runs."""
    offload: tuple[Offloaded, ...] = ()
    """What waits in host memory between its uses."""
    shard_ranks: int = 0
    """How many consecutive ranks hold one copy of a network between them, as those of a node do. 0 means all."""
    turned_off: tuple[FastPath, ...] = ()

    @classmethod
    def of(cls, config: TrialConfig, model: str, device: str, **settled: Any) -> Self:
        """Returns the runtime with the settings' own values, or the device's defaults. `settled` overrules both."""
        train, cuda = config.train, device == "cuda"
        chosen: dict[str, Any] = {
            "revision": config.model.revision,
            "precision": auto_precision(cuda) if train.precision == "auto" else train.precision,
            "micro_batch_tokens": train.micro_batch_tokens or (8192 if cuda else 1024),
            "gradient_checkpointing": cuda if train.gradient_checkpointing is None else train.gradient_checkpointing,
            "cache_bytes": int((config.rollout.cache_gb or (8 if cuda else 1)) * 2**30),
            "offload": config.resources.offload or (),
            "turned_off": config.resources.turn_off,
        }
        return cls(model, device=device, **chosen | settled)

    def storage(self, lora: LoraSettings) -> str:
        """Returns the type of a trained model's weights: float32 if the optimiser changes them."""
        return self.precision if lora.rank else "float32"


@dataclass
class Heartbeat:
    """A job's progress. The training loop writes it, and another thread reads it and may set `stop`."""

    beats: int = 0
    """A count that rises with every token, micro-batch and saved tensor, until the job hangs."""
    step: int = 0
    activity: str = "starting"
    evaluating: str | None = None
    """The key of the evaluation under way."""
    checkpoints: int = 0
    """How many this job has saved."""
    unsaved: bool = False
    """Whether steps may be lost if the job is ended now."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The last step's metrics."""
    stop: bool = False
    warnings: tuple[str, ...] = ()
    """The messages of the alarms that hold after that step."""
    notice: str | None = None
    """What the user should know of how the job's model is run."""
