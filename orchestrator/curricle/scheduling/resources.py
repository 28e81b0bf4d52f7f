"""What a cluster has, what a job takes of it, and how a job ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class CheckResult:
    check: str
    detail: str
    remedy: str | None = None
    """Only a failure has one."""

    def about(self, node: str) -> str:
        return f"node {node}: {self.detail}. {self.remedy}"


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    card: str | None = None
    """The Ray resource that names its kind of GPU."""
    vllm: bool = False
    findings: tuple[CheckResult, ...] = ()


@dataclass(frozen=True)
class Cluster:
    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    """Bytes of the smallest card."""
    nodes: tuple[Node, ...] = ()
    attached: bool = False
    """It is not ours alone, and nodes may come and go."""

    @classmethod
    def of(cls, nodes: Sequence[Node], attached: bool) -> Self:
        working = [node for node in nodes if node.cpus]
        cpus, memory, gpus = (sum(getattr(node, name) for node in working) for name in ("cpus", "memory", "gpus"))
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
    """The kind of GPU that it needs, if not any will do."""

    @property
    def threads(self) -> int:
        """Of each process. Ranks and engines take turns, so they can use the same cores."""
        return max(1, self.cpus // max(self.workers, self.rollout_workers))

    def bundles(self) -> list[dict[str, float]]:
        """One for each rank, then one for each engine that has a GPU of its own."""
        share = min(1.0, self.gpus)
        gpu = {"GPU": share} | ({self.card: 0.001} if self.card else {}) if share else {}
        cpus = [(self.cpus + i) // self.workers for i in range(self.workers)]
        return [{"CPU": float(count)} | gpu for count in cpus] + [gpu] * (self.rollout_workers if gpu else 0)

    def __str__(self) -> str:
        return f"{self.cpus} CPUs and {self.gpus:g} GPUs"


@dataclass(frozen=True)
class JobResult:
    kind: Literal["done", "stopped", "error", "crash", "out_of_memory", "disk_full", "unfit_node"]
    """An `error` would happen again. A `crash`, which covers hangs, might not."""
    message: str = ""
    process: str = "rank0"
    """Whose log says more."""
    evaluation: str | None = None
    """The key of the evaluation in which it happened."""
