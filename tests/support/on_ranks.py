"""One of several ranks that compute gradients together: on_ranks MODEL OUT RANKS RANK [CASE=MODEL ...]."""

import os
import sys

import torch
import torch.distributed as dist

from curricle_trainers.models import onednn
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.runtime import Runtime

from tests.support.lab import config_of, fixed_batch, gradients, nudged, picture_batch

CASES = {
    "sft": {"algorithm": "sft", "train.gradient_checkpointing": True},
    "grpo": {"algorithm": {"group_size": 4, "kl_coef": 0.1}},
    "lora": {"algorithm": {"group_size": 4, "kl_coef": 0.1}, "lora.rank": 4, "train.gradient_checkpointing": True},
    "ppo": {"algorithm": {"name": "ppo", "group_size": 4, "kl_coef": 0.1, "kl_in": "reward"}},
}
OFF_POLICY_CASES = {
    name: {"algorithm": {"name": name, "group_size": 4, "passes": 2, "clip": 0.01, "clip_high": 0.02}, "train.lr": 1e-4}
    for name in ("gspo", "cispo", "nsr")
}
"""The gradient of their second update is compared, where the ratio is no longer 1."""
HALF_CASES = {f"half_{case}": CASES[case] | {"train.precision": "bfloat16"} for case in ("grpo", "lora")}
VISION_CASES = CASES | {f"frozen_{case}": CASES[case] | {"train.freeze_vision": True} for case in ("sft", "lora")}
FAMILY_CASES = {
    "hybrid_ppo": ("qwen3_5", CASES["ppo"] | {"train.gradient_checkpointing": True}),
    "text_half": ("gemma3", CASES["lora"]),
    "experts": ("qwen3_5_moe_text", CASES["lora"] | {"lora.targets": ["all-linear", "experts"]}),
}
"""Each has a model of its own, whose folder follows on the command line."""

if __name__ == "__main__":
    model, out, ranks, rank, *others = sys.argv[1:]
    onednn.SMALLEST = 0
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{out}/meeting", world_size=int(ranks), rank=int(rank))
    sees = load_vision(model, None)
    for case, settings in (VISION_CASES if sees else CASES | HALF_CASES | OFF_POLICY_CASES).items():
        # This budget gives the ranks unequal numbers of micro-batches.
        config = config_of({"model": model, "train.micro_batch_tokens": 70 if sees else 36}, settings)
        found = gradients(config, *(picture_batch(model) if sees else fixed_batch()), update=-1)
        if rank == "0":
            torch.save(found, f"{out}/{case}")
    for case, _, folder in (other.partition("=") for other in others):
        config = config_of({"model": folder, "train.micro_batch_tokens": 50}, FAMILY_CASES[case][1])
        found = gradients(config, *fixed_batch()), dict(nudged(Policy, config, Runtime(folder)).weights())
        if rank == "0":
            torch.save(found, f"{out}/{case}")
    dist.destroy_process_group()
