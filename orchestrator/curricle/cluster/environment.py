"""Prepares an actor's process. Thread counts and devices must be set before torch is imported."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import cast

import psutil

from curricle.folder.logs import Log

USER_HOME = "CURRICLE_USER_HOME"
"""The variable with the user's HOME. Our Ray has a private one, and workers need the hub's cache and token."""

PRETEND_GPUS = "CURRICLE_PRETEND_GPUS"
"""The variable with which tests have a job that holds GPUs compute on CPUs."""
ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


_log: Log | None = None


def prepare(threads: int, secrets: dict[str, str]) -> None:
    """Sets a worker's environment: its secrets, the user's HOME, and its libraries' thread counts."""
    os.environ.update(secrets, HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # an engine is one process
    os.environ["HOME"] = os.environ.get(USER_HOME, os.environ.get("HOME", ""))
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = str(threads)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: torch's large CPU tensors fault far less
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TQDM_DISABLE="1")


def set_expandable_segments(wanted: bool) -> None:
    """Tells torch's GPU allocator whether to grow its segments, which suits shapes that always change.

    The user's own options stay, and may turn it off.
    """
    given = next(filter(None, map(os.environ.get, ALLOCATOR_VARIABLES)), "")
    options = [option for option in given.replace(" ", "").split(",") if option]
    wanted = wanted and "expandable_segments:False" not in options
    options = [option for option in options if not option.startswith("expandable_segments:")]
    os.environ.update(dict.fromkeys(ALLOCATOR_VARIABLES, ",".join([*options, f"expandable_segments:{wanted}"])))


def use_interface_of(address: str) -> None:
    """Has gloo use the interface with this address. It would go by the host's name, which is often loopback."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


@contextmanager
def first_imports(hidden: str | None = None) -> Iterator[None]:
    """Keeps the garbage collector off the libraries' objects, during their import and for ever after.

    Meanwhile the package `hidden` looks absent, to libraries that would import it only because it is installed.
    """
    first = "torch" not in sys.modules
    hiding = hidden if hidden and hidden not in sys.modules else None
    if hiding:
        sys.modules[hiding] = cast(ModuleType, None)
    gc.disable()
    try:
        yield
    finally:
        if hiding:
            del sys.modules[hiding]
        if first:
            gc.freeze()
        gc.enable()


def limit_torch(threads: int, gpu_fraction: float, overhead: int = 0) -> str:
    """Holds the calling thread to its cores and the process to its fraction of a GPU. Returns the device.

    `overhead` is the bytes of that fraction which torch does not allocate. Raises TrainingError if the GPU is unusable.
    """
    import pyarrow
    import torch

    from curricle_trainers.models.devices import require_cuda

    pyarrow.set_cpu_count(threads)
    torch.set_num_threads(threads)
    if not gpu_fraction or os.environ.get(PRETEND_GPUS):
        return "cpu"
    require_cuda()
    fraction = min(1.0, gpu_fraction)
    reserved = overhead / torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(max(fraction / 2, fraction - reserved))
    return "cuda"


def release_memory() -> None:
    """Frees a finished job's memory, for the node's other processes."""
    import torch

    gc.collect()  # models are in reference cycles
    torch.cuda.empty_cache()
    # glibc keeps what is freed in an arena for each thread, which over a worker's jobs comes to several GB.
    ctypes.CDLL(None).malloc_trim(0)


def log_to(path: Path) -> None:
    """Sends all of this process's output to a file, that of native code too."""
    global _log
    close_log()
    _log = Log(path)
    os.dup2(_log.file.fileno(), 1)
    os.dup2(_log.file.fileno(), 2)


def close_log() -> None:
    """Flushes and closes the file that `log_to` opened, if any."""
    global _log
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    if _log:
        _log.close()
        _log = None
