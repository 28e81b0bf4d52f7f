"""Says why torch cannot use a GPU, so that no job holds one while it computes on CPUs."""

import re
from contextlib import suppress
from pathlib import Path

import torch

from curricle_trainers.runtime import TrainingError

DRIVERS = {"11": 450, "12": 525, "13": 580}
"""The oldest of NVIDIA's drivers for Linux that runs each major version of CUDA."""
DRIVER_VERSION = Path("/proc/driver/nvidia/version")


def installed_driver() -> str | None:
    """Returns the version of this machine's NVIDIA driver, if it has one."""
    with suppress(OSError):
        if found := re.search(r"\b\d{3}\.[\d.]+", DRIVER_VERSION.read_text().partition("\n")[0]):
            return found[0]
    return None


def require_cuda() -> None:
    """Raises TrainingError, with the driver that this torch needs, unless it can start CUDA."""
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
    else:
        return
    name, cuda = f"torch {torch.__version__}", torch.version.cuda
    has = f"this machine has {installed_driver() or 'none'}"
    if not cuda:
        raise TrainingError(
            f"{name} is built without CUDA, so it cannot use a GPU. "
            f"A build for CUDA 13 needs NVIDIA driver {DRIVERS['13']} or later, and {has}"
        )
    oldest = DRIVERS.get(cuda.partition(".")[0])
    needed = f"NVIDIA driver {oldest} or later" if oldest else "an NVIDIA driver that supports it"
    raise TrainingError(f"{name} cannot use the GPU ({cause}). Its CUDA {cuda} needs {needed}, and {has}")
