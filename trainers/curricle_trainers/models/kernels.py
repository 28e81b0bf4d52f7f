"""Chooses the kernels with which a network trains on its device."""

from curricle_trainers.models import onednn
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.runtime import Runtime


def enable(model: CausalLM, runtime: Runtime) -> None:
    """Switches a model to the fastest kernels that hold on its device, in place. Every rank must call this."""
    if runtime.device == "cpu":
        onednn.accelerate(model)
