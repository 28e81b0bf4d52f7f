"""Compares two ways for a LoRA trial to update a real vLLM: merged weights, as Curricle sends, or only the adapter.

Run from the repository's root, on CPUs: .venv-vllm/bin/python -m benchmarks.adapter_sync [MODEL]. An adapter is less
to send, and vLLM must then apply it at every token. All is in one process, so `weight_sync` has the transport's cost.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings

ROUNDS, RANK, RESPONSES, TOKENS = 3, 16, 32, 16
CPU = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
QUIET = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_LOGGING_LEVEL": "ERROR"}


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main(model: str, folder: Path) -> None:
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    runtime = Runtime(model)
    policy = Policy(load_model(runtime, "float32"), runtime, LoraSettings(rank=RANK), 0).shard()
    options = {"dtype": "float32", "enforce_eager": True, "max_model_len": 256, "enable_prefix_caching": False}
    options |= {"kv_cache_memory_bytes": 2**29, "gpu_memory_utilization": 0.05, "skip_tokenizer_init": True}
    merged, adapted = LLM(model, **options), LLM(model, enable_lora=True, max_lora_rank=RANK, **options)
    request = LoRARequest("policy", 1, str(folder))
    torch.set_num_threads(1)

    def send_merged() -> None:
        merged.apply_model(lambda layers: layers.load_weights(policy.weights(frozen=False)))

    def send_adapter() -> None:
        policy.model.peft_config["default"].save_pretrained(folder)
        tensors = {f"base_model.{name.replace('.default', '')}": p.detach() for name, p in policy.trainable().items()}
        save_file(tensors, folder / "adapter_model.safetensors")
        adapted.llm_engine.remove_lora(request.lora_int_id)
        adapted.llm_engine.add_lora(request)

    def sample(llm: Any, adapter: Any) -> None:
        prompts = [{"prompt_token_ids": [10 + i, 11]} for i in range(RESPONSES)]
        sampling = SamplingParams(max_tokens=TOKENS, ignore_eos=True, detokenize=False)
        llm.generate(prompts, sampling, lora_request=adapter, use_tqdm=False)

    works = [send_merged, lambda: sample(merged, None), send_adapter, lambda: sample(adapted, request)]
    rounds = [[cpu_seconds(work) for work in works] for _ in range(1 + ROUNDS)]
    medians = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
    print(f"CPU-seconds      sync  sampling {RESPONSES} x {TOKENS} tokens")
    print("merged weights {:6.2f} {:9.2f}\nadapter only   {:6.2f} {:9.2f}".format(*medians))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    os.environ.update(CPU | QUIET)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().model, Path(scratch))
