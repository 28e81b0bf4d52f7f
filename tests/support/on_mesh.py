"""Four ranks that load and train as two copies on two ranks each, or as one on four: on_mesh FOLDER.

FOLDER has the models and the checkpoints that `STARTS` and `RUNS` name. Each rank leaves its results there.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist

from curricle_trainers import distributed
from curricle_trainers.models import deferred, sharding
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training import optimizer
from curricle_trainers.training.learner import Learner
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.training.weights import merged_model
from curricle_trainers.trial.normalize import normalize

from tests.support.lab import config_of, fixed_batch, picture_batch

RANKS = 4
FULL, ADAPTER = LoraSettings(), LoraSettings(rank=3, targets=("all-linear", "experts"))
STARTS = {
    "tied": ("qwen2", "float32", FULL, []),
    "warm": ("qwen2", "bfloat16", FULL, [("full-1", FULL)]),
    "adapter_on_warm": ("qwen2", "float32", LoraSettings(rank=3), [("full-1", FULL)]),
    "adapter": ("mixtral", "bfloat16", ADAPTER, []),
    "warm_adapter": ("mixtral", "float32", FULL, [("adapter-1", ADAPTER)]),
}
"""Each has a model, the type to load it in, an adapter, and the stages of a warm start."""
RUNS = {
    "ppo": ("llama", {"algorithm": {"name": "ppo", "kl_coef": 0.1}, "train.micro_batch_tokens": 20}),
    "pictures": ("idefics3", {"train.micro_batch_tokens": 70, "train.gradient_checkpointing": True}),
}


def start(folder, case):
    """Returns a trial's whole starting weights, with any adapter's, and whether none was read before sharding."""
    name, dtype, lora, stages = STARTS[case]
    runtime = Runtime(str(folder / name), precision="bfloat16", shard_ranks=2 if stages else 0)
    model = merged_model(Store(folder), runtime, dtype, *stages)
    unread = all(isinstance(parameter, deferred.Deferred) for parameter in model.parameters())
    policy = Policy(model, runtime, lora, 7).shard()
    adapter = {name: distributed.full_tensor(p).detach() for name, p in policy.named_parameters() if ".lora_" in name}
    return dict(policy.weights(dtype=getattr(torch, dtype))) | adapter | dict(policy.named_buffers()), unread


def run(folder, case, offload=()):
    """Returns the metrics of two clipped updates, and the learners' weights and optimisers' state after them."""
    name, settings = RUNS[case]
    common = {"algorithm": {"group_size": 4, "passes": 2}, "train": {"max_grad_norm": 0.01, "lr": 1e-4}}
    config = normalize(config_of({"model": str(folder / name)}, common, settings))
    runtime = replace(Runtime.of(config, config.model.name, "cpu"), shard_ranks=2, offload=offload)

    def network(kind):
        return kind(merged_model(Store(folder), runtime, "float32"), runtime, FULL, 0, trains_vision=True)

    learners = {"actor": Learner(network(Policy).shard(), config.train, config.train.lr)}
    if case == "ppo":
        learners["critic"] = Learner(network(Critic).shard(), config.train, config.train.lr)
    reference = network(Policy).requires_grad_(False).shard() if config.algorithm.kl_coef else None
    samples, scores = picture_batch(config.model.name) if case == "pictures" else fixed_batch()
    gradient = PolicyGradient(config, learners["actor"], learners.get("critic"), reference, lambda: None)
    metrics = gradient.update(samples, scores, [score >= 1 for score in scores], 1.0, 1.0)
    return metrics, {
        f"{owner}.{key}": tensor
        for owner, learner in learners.items()
        for key, tensor in (learner.network.trainable() | learner.optimizer_state()).items()
    }


def whole(tensors):
    return {name: distributed.full_tensor(tensor).detach().clone() for name, tensor in tensors.items()}


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", world_size=RANKS, rank=rank)
    deferred.PIECE_VALUES, sharding.GATHER_BYTES, optimizer.STAGED_VALUES = 1000, 20_000, 2048
    found, store = {case: start(folder, case) for case in STARTS}, Store(folder)
    for case in RUNS:
        metrics, tensors = run(folder, case, ("optimizer", "reference"))
        found[case] = metrics, whole(tensors)
        if case == "ppo":
            found["held"] = {name: distributed.local(tensor).numel() for name, tensor in tensors.items()}
            checkpoints.save(store, "mesh-1", {WEIGHTS: tensors}, {})
            checkpoints.load(store, "lone-1", TRAINING, tensors)
            found["restored"] = whole(tensors)
    poll = distributed.Poll()
    found["polls"] = [poll(rank == 2 and call >= 1) for call in range(4)]
    torch.save(found, folder / f"rank{rank}")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # Forked ranks share the cost of the imports.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), RANKS, start_method="fork")
