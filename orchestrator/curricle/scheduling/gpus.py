"""The GPUs that `--gpus` describes, and the speeds that a forecast assumes for them."""

import math
import re
from dataclasses import dataclass

from curricle.scheduling.resources import Cluster, Node
from curricle.scheduling.sizing import GB
from curricle.terminal.messages import counted
from curricle_datasets.core.errors import InputError

MOST_GPUS = 99_999
NODE_GPUS = 8
"""The GPUs of a node, where only a total is stated."""
CPUS_PER_GPU = 16


@dataclass(frozen=True)
class GpuModel:
    """A make of GPU, with its nominal peaks. Its properties are the rates that large kernels are taken to reach."""

    name: str
    memory_gb: int
    tflops: float
    """Dense bfloat16."""
    memory_tb_s: float
    link_gb_s: float
    """To the other GPUs of its node, in one direction."""

    @property
    def matmul(self) -> float:
        """FLOP a second in bfloat16 matrix products."""
        return 0.657e12 * self.tflops

    @property
    def attention(self) -> float:
        """FLOP a second in fused attention."""
        return 0.303e12 * self.tflops

    @property
    def bandwidth(self) -> float:
        """Bytes a second to and from its memory."""
        return 0.8e12 * self.memory_tb_s

    @property
    def link(self) -> float:
        """Bytes a second in a collective within a node."""
        return 0.778e9 * self.link_gb_s


GPU_MODELS = (
    GpuModel("RTX 4090", 24, 165, 1.01, 32),
    GpuModel("A100-40GB", 40, 312, 1.56, 300),
    GpuModel("L40S", 48, 362, 0.86, 32),
    GpuModel("H100", 80, 989, 3.35, 450),
    GpuModel("A100-80GB", 80, 312, 2.04, 300),
    GpuModel("H200", 140, 989, 4.8, 450),
)
"""Where only memory is stated, the first of those nearest in memory is assumed."""


@dataclass(frozen=True)
class Gpus:
    """Some nodes of like GPUs."""

    count: int
    """Over all nodes."""
    stated_per_node: int
    """Or 0, where only a total was stated."""
    memory: int
    """Each GPU's bytes, or 0 if not stated."""
    named: GpuModel | None = None

    @property
    def per_node(self) -> int:
        """The GPUs of a node, stated or assumed."""
        return self.stated_per_node or NODE_GPUS

    @property
    def model(self) -> GpuModel:
        """The make that was named, or else the usual one with this much memory."""
        return self.named or min(GPU_MODELS, key=lambda model: abs(model.memory_gb * GB - self.memory))

    @property
    def host_memory(self) -> int:
        """The bytes of host memory assumed for each GPU."""
        return max(2 * self.memory, 64 * GB)

    def cluster(self) -> Cluster:
        """Returns a cluster of these GPUs, with the cores and host memory that such nodes tend to have."""
        sizes = [min(self.per_node, self.count - first) for first in range(0, self.count, self.per_node)]
        nodes = [
            Node(f"node{number}", gpus * CPUS_PER_GPU, gpus * self.host_memory, gpus, self.memory)
            for number, gpus in enumerate(sizes)
        ]
        return Cluster.of(nodes, attached=False)

    def __str__(self) -> str:
        nodes = math.ceil(self.count / self.per_node)
        return f"{counted(self.count, 'GPU')} of {self.memory / GB:.4g} GB on {counted(nodes, 'node')}"


def parse_gpus(text: str) -> Gpus:
    """Reads `8`, `8x80GB`, `2x8x80GB` (nodes x GPUs x memory), or either of the last with a make such as `H100`."""
    plain = re.sub(r"[\s-]", "", text.lower()).replace("\N{MULTIPLICATION SIGN}", "x")
    makes = {re.sub(r"[\s-]", "", model.name.lower()): model for model in GPU_MODELS}
    each = rf"(?P<memory>\d{{1,5}}(?:\.\d*)?)(?:gi?b?)?|(?P<make>{'|'.join(makes)})"
    match = re.fullmatch(rf"(?:(?P<nodes>\d{{1,5}})x)??(?P<gpus>\d{{1,5}})(?:x(?:{each}))?", plain)
    if not match or re.search(r"(?<!100)-", text):
        raise InputError(
            f"--gpus {text}: expected a count and each GPU's memory, such as 8x80GB, or 2x8x80GB for two such nodes. "
            f"One of these may stand for the memory: {', '.join(model.name for model in GPU_MODELS)}"
        )
    gpus, named = int(match["gpus"]), makes.get(match["make"])
    memory = named.memory_gb * GB if named else int(float(match["memory"] or 0) * GB)
    if match["nodes"] is None:
        return Gpus(gpus, 0, memory, named)
    if not 0 < (count := int(match["nodes"]) * gpus) <= MOST_GPUS:
        raise InputError(f"--gpus {text}: that is {count:,} GPUs, and nodes x GPUs must come to 1 to {MOST_GPUS:,}")
    return Gpus(count, gpus, memory, named)
