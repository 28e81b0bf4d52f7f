"""`torch`: Curricle's own engine, which runs in a rank's process on any device."""

from curricle_datasets.core.registry import lazy
from curricle_trainers.engines.base import ENGINES, EngineSpec

ENGINES.add("torch", EngineSpec(lazy("curricle_trainers.rollout.torch_engine:TorchEngine")))
