"""What a cluster has, what a job takes of it, and how a job ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

CONTEXT_BYTES = 2**30
"""What a process takes of a GPU outside torch's allocator: its CUDA context, with the kernels that it has loaded."""
NCCL_BYTES = 2**30
"""What NCCL's buffers take of the GPU of a rank that has peers, likewise."""


@dataclass(frozen=True)
class CheckResult:
    """What one check found on one node."""

    check: str
    detail: str
    remedy: str | None = None
    """What to do about it, or None if the check passed."""

    def about(self, node: str) -> str:
        """Returns the failure and its remedy as a message that names the node."""
        return f"node {node}: {self.detail}. {self.remedy}"


@dataclass(frozen=True)
class Node:
    """One machine of a cluster. Memory is in bytes."""

    name: str
    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    gpu_kind: str | None = None
    """The Ray resource that names its kind of GPU."""
    engines: frozenset[str] = frozenset()
    """The rollout engines that it can start."""
    findings: tuple[CheckResult, ...] = ()


@dataclass(frozen=True)
class Cluster:
    """The cores, memory and GPUs that a run may use in all."""

    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    """The memory of the smallest GPU, in bytes."""
    nodes: tuple[Node, ...] = ()
    attached: bool = False
    """Whether it was running already, so that it is not ours alone and nodes may come and go."""
    per_node: int = 0
    """The GPUs of each node that an autoscaler will add, if the user has said."""

    @classmethod
    def of(cls, nodes: Sequence[Node], attached: bool) -> Self:
        """Returns the sum of the nodes that take jobs, which leaves out a head with no cores."""
        working = [node for node in nodes if node.cpus]
        cpus = sum(node.cpus for node in working)
        memory = sum(node.memory for node in working)
        gpus = sum(node.gpus for node in working)
        smallest = min((node.gpu_memory for node in working if node.gpus), default=0)
        return cls(cpus, memory, gpus, smallest, tuple(nodes), attached)


@dataclass(frozen=True)
class JobResources:
    """What a job takes of the cluster."""

    workers: int
    rollout_workers: int
    cpus: int
    gpus: float
    card: str | None = None
    """The kind of GPU that it needs, if not any will do. Sweep folders record it under this name."""
    one_node: bool = False
    """Whether all its bundles must be on one node."""

    @property
    def overhead(self) -> int:
        """The bytes of its GPU that a rank takes outside torch's allocator, for which a cap must leave room."""
        return CONTEXT_BYTES + (NCCL_BYTES if self.workers + self.rollout_workers > 1 else 0)

    @property
    def threads(self) -> int:
        """The threads of each process. Ranks and engines take turns, so they can use the same cores."""
        return max(1, self.cpus // max(self.workers, self.rollout_workers))

    def bundles(self) -> list[dict[str, float]]:
        """Returns Ray's bundles: one for each rank, then one for each engine that has a GPU of its own."""
        gpu = {"GPU": min(1.0, self.gpus)} if self.gpus else {}
        if gpu and self.card:
            gpu[self.card] = 0.001
        cpus = [(self.cpus + i) // self.workers for i in range(self.workers)]
        return [{"CPU": float(count)} | gpu for count in cpus] + [gpu] * (self.rollout_workers if gpu else 0)

    def __str__(self) -> str:
        return f"{self.cpus} CPUs and {self.gpus:g} GPUs"


@dataclass(frozen=True)
class JobResult:
    """How a job ended."""

    kind: Literal["done", "stopped", "error", "crash", "out_of_memory", "cannot_sleep", "disk_full", "unfit_node"]
    """An `error` would happen again. A `crash`, which covers hangs, might not."""
    message: str = ""
    process: str = "rank0"
    """The process whose log says more."""
    evaluation: str | None = None
    """The key of the evaluation in which it happened."""
    notice: str | None = None
    """The notice in its last heartbeat, since a short job may end before any heartbeat is read."""
