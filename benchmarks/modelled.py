"""Prints modelled step times on H100s, for Curricle and for verl: python -m benchmarks.modelled

Nothing here is measured. All sides get the model and the rates of `plan --gpus`, the same GPUs and the same time for
syncing weights. Every sample has a gradient, so Curricle gains nothing here from the samples that it skips.

    verl          gradient checkpointing, micro-batches of 16,384 tokens, and half of each GPU for the engine
    verl, tuned   the faster of that and the sizer's choice for Curricle, in the trainer and in the engine, never
                  offloading. Its layers are still eager, and it is taken to fit though it holds all its logits
    ours, eager   the sizer's choice, if compiling were to fail its check
    ours          the sizer's choice
"""

from dataclasses import replace
from typing import NamedTuple

from benchmarks.trace.models import MODELS
from curricle.planning.hub import ModelInfo
from curricle.scheduling.gpus import parse_gpus
from curricle.scheduling.sizing import GB, Sizer
from curricle.scheduling.step_time import COMPILED_BYTES, Batch, TimeModel
from curricle.terminal.table import Column, print_table
from curricle_trainers.settings import TrialConfig

SMALL, LARGE = "Qwen/Qwen3-1.7B", "Qwen/Qwen2.5-Math-7B"
VERL_TOKENS = 16384
VERL_GPU_FRACTION = 0.5
BASELINES = {"/verl": "verl", "/tuned": "verl, tuned"}


class Workload(NamedTuple):
    model: str
    gpus: int
    batch: Batch
    algorithm: dict
    top_p: float = 1.0


LONG, CAPO = Batch(256, 8, 400, 2000, 2000), Batch(128, 16, 120, 590, 1024)
WORKLOADS = {
    "1.7B GRPO, 1 H100, 256 x 8 x 2000": Workload(SMALL, 1, LONG, {"name": "grpo"}),
    "7B GRPO, 8 H100s, 256 x 8 x 2000": Workload(LARGE, 8, LONG, {"name": "grpo"}),
    "7B GRPO, 8 H100s, capo_math": Workload(LARGE, 8, CAPO, {"name": "grpo", "kl_coef": 0.001}, 0.7),
    "7B PPO, 8 H100s, capo_math": Workload(LARGE, 8, CAPO, {"name": "ppo", "kl_coef": 0.001}, 0.7),
}


class Verl(TimeModel):
    """verl computes every sequence whole, and always makes a pass for the old log-probs, which gives the entropy.

    It has a fused log-prob kernel, makes its logits once, and finds no top-p nucleus in the trainer.
    """

    shares_prompts = False
    repeats_head = False

    def scoring_passes(self):
        return 1 + bool(self._config.algorithm.kl_coef)

    def nucleus(self, batch):
        return 0.0


def sides(workload):
    """Returns each side's placement and step time."""
    batch, gpus = workload.batch, parse_gpus(f"{workload.gpus}xH100")
    config = TrialConfig(
        model={"name": workload.model},
        algorithm=workload.algorithm | {"group_size": batch.group},
        train={"batch_size": batch.prompts},
        rollout={"max_tokens": batch.longest, "top_p": workload.top_p},
        resources={"workers": workload.gpus, "gpus": workload.gpus},
    )
    model = ModelInfo(workload.model, None, MODELS[workload.model])
    ours = Sizer(gpus.cluster(), trials=1).place(config, model, "vllm", "bfloat16")

    def side(kind, **changes):
        placement = replace(ours, runtime=replace(ours.runtime, **changes))
        return placement, kind(model.shape, config, placement, gpus).step(batch)

    cache = int(VERL_GPU_FRACTION * gpus.memory) - 2 * model.shape.parameters - 2 * GB  # less weights and activations
    verl = {"turned_off": ("compile",), "offload": (), "cache_bytes": cache}
    trainer = {"micro_batch_tokens": VERL_TOKENS, "gradient_checkpointing": True}
    tuned = verl | {"cache_bytes": max(cache, ours.runtime.cache_bytes)}
    return {
        "verl": side(Verl, **verl, **trainer),
        "verl, tuned": min(side(Verl, **tuned, **trainer), side(Verl, **tuned), key=lambda each: each[1].total),
        "ours, eager": side(TimeModel, turned_off=("compile", "fused_logprobs")),
        "ours": side(TimeModel),
    }


def main():
    rows, headings = [], []
    for heading, workload in WORKLOADS.items():
        found = sides(workload)
        for name, (placement, step) in found.items():
            runtime = placement.runtime
            micro = f"{runtime.micro_batch_tokens}{'c' * runtime.gradient_checkpointing}{'o' * bool(runtime.offload)}"
            seconds = {part: f"{value:.0f}" for part, value in (vars(step) | {"total": step.total}).items()}
            ratios = {key: f"{step.total / found[other][1].total:.2f}" for key, other in BASELINES.items()}
            placed = {"side": name, "micro": micro, "cache": f"{runtime.cache_bytes / GB:.0f}"}
            rows.append(placed | seconds | ratios)
            headings.append(heading)
    print_table([Column(name, [row[name] for row in rows], numeric=name != "side") for name in rows[0]], headings)
    print("\nModelled seconds a step. micro: tokens, with c for checkpointing and o for offload. cache: GB.")
    print(f"Compiling is assumed to leave {COMPILED_BYTES:.0%} of a layer's elementwise bytes.")


if __name__ == "__main__":
    main()
