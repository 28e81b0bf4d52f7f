"""`vllm`: vLLM, which sets up torch.distributed itself and so needs a process of its own."""

from curricle_datasets.core.registry import lazy
from curricle_trainers.engines.base import ENGINES, EngineSpec

VLLM = EngineSpec(
    lazy("curricle_trainers.rollout.vllm_engine:VllmEngine"),
    own_process=True,
    keeps_cache=True,
    package="vllm",
    batch_tokens=4096,
    gpu_default=True,
    sleeps=True,
    copies_weights=True,
)
ENGINES.add("vllm", VLLM)
