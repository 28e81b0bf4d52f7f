"""What a user would write without Curricle: TRL's trainers, and Ray Tune with a fresh process for each trial.

python -m benchmarks.trl_baseline sft MICRO_BATCH                      steps on request
python -m benchmarks.trl_baseline grpo MICRO_BATCH GENERATION          the same, sampling in a way of GENERATION
python -m benchmarks.trl_baseline sweep MICRO_BATCH GENERATION CPUS    the whole sweep, with CPUS for each trial
"""

import json
import os
import sys
import time

from benchmarks.workload import GRPO, MODEL, SFT, START, SWITCHES, WORK, Turns, recipe_of, training_order
from curricle_datasets.catalog import open_dataset
from curricle_datasets.graders.base import GRADERS

GRADER = GRADERS["mathgap"]
GENERATION = {
    "generate": {},
    "continuous": {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"page_size": 32, "num_blocks": 256, "max_batch_tokens": 512},
    },
    # The correction would cost TRL one more pass, which Curricle does not make either.
    "vllm": {"use_vllm": True, "vllm_max_model_length": 1024, "vllm_importance_sampling_correction": False},
}
"""TRL's ways to sample, with caches that hold the whole batch."""


def prompt_of(tokenizer, problem):
    chat = [{"role": "user", "content": GRADER.template.replace("{problem}", problem.problem)}]
    return tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + GRADER.prefill


def arguments(spec, samples, micro_batch, name, save=False):
    train = spec.config.train
    return {
        "output_dir": str(WORK / "trl" / name),
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": samples // micro_batch,
        "learning_rate": train.lr,
        "lr_scheduler_type": "constant",
        "weight_decay": train.weight_decay,
        "max_steps": train.max_steps,
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": False,
        "bf16": False,
        "use_cpu": True,
        "model_init_kwargs": {"dtype": "float32"},
        "save_strategy": "steps" if save else "no",
        "save_steps": train.max_steps,
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": [],
    }


def vllm_on_cpus():
    """Gives the vLLM that TRL starts the settings that Curricle's has on CPUs. TRL has no option for them."""
    os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind", VLLM_NO_USAGE_STATS="1")
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_HOST_IP="127.0.0.1")
    from trl.generation import vllm_generation
    from vllm import LLM

    own = {"dtype": "float32", "enforce_eager": True, "kv_cache_memory_bytes": 2**29, "gpu_memory_utilization": 0.05}
    vllm_generation.LLM = lambda **options: LLM(**options | own | {"distributed_executor_backend": "uni"})


def grpo_trainer(micro_batch, generation="generate", switch=0.0, save=False):
    if generation == "vllm":
        vllm_on_cpus()
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    spec, tokenizer = recipe_of(GRPO), AutoTokenizer.from_pretrained(START, padding_side="left")
    config = spec.config

    class Capo(GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            batch = super()._generate_and_score_completions(inputs)
            groups = batch["advantages"].view(-1, config.algorithm.group_size)
            self.figures = {
                "tokens": batch["completion_mask"].sum().item(),
                "trained_share": groups.any(1).float().mean().item(),
            }
            if self.state.global_step < round(switch * config.train.max_steps):
                batch["advantages"] = batch["advantages"].clamp(min=0)  # with no KL term, this is the mask
            return batch

    def reward(completions, completion_ids, answer, **_):
        rows = zip(completions, answer, completion_ids, strict=True)
        return [GRADER.grade(text, gold, ids[-1] != tokenizer.eos_token_id).reward for text, gold, ids in rows]

    settings = GRPOConfig(
        **arguments(spec, config.train.batch_size * config.algorithm.group_size, micro_batch, f"grpo-{switch}", save),
        num_generations=config.algorithm.group_size,
        max_completion_length=config.rollout.max_tokens,
        shuffle_dataset=False,
        **GENERATION[generation],
    )
    rows = Dataset.from_list([{"prompt": prompt_of(tokenizer, p), "answer": p.answer} for p in training_order(spec)])
    return Capo(str(START), reward, settings, train_dataset=rows, processing_class=tokenizer)


def sft_trainer(micro_batch):
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    spec, tokenizer = recipe_of(SFT), AutoTokenizer.from_pretrained(MODEL)
    rows = [{"prompt": prompt_of(tokenizer, p), "completion": GRADER.target(p)} for p in training_order(spec)]
    settings = SFTConfig(
        **arguments(spec, spec.config.train.batch_size, micro_batch, "sft"), train_sampling_strategy="sequential"
    )
    lora = LoraConfig(r=spec.config.lora.rank, lora_alpha=spec.config.lora.rank, target_modules="all-linear")
    return SFTTrainer(MODEL, settings, train_dataset=Dataset.from_list(rows), peft_config=lora)


def take_turns(trainer):
    from transformers import TrainerCallback

    turns = Turns()

    class Pace(TrainerCallback):
        def on_step_begin(self, *_, **__):
            turns.wait()

        def on_step_end(self, *_, **__):
            turns.report(**getattr(trainer, "figures", {}))

    trainer.add_callback(Pace())
    trainer.train()


def accuracy(trainer):
    spec, tokenizer = recipe_of(GRPO), trainer.processing_class
    problems = open_dataset(spec.dataset).evaluation()
    batch = tokenizer([prompt_of(tokenizer, problem) for problem in problems], padding=True, return_tensors="pt")
    said = trainer.model.eval().generate(
        **batch, max_new_tokens=spec.config.eval.max_tokens, do_sample=False, use_cache=True
    )
    texts = tokenizer.batch_decode(said[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return sum(GRADER.grade(text, p.answer, False).correct for text, p in zip(texts, problems, strict=True)) / len(
        texts
    )


def trial(config):
    import torch
    from ray import tune

    torch.set_num_threads(config["cpus"])
    trainer = grpo_trainer(config["micro_batch"], config["generation"], config["switch"], save=True)
    began, before = time.time(), accuracy(trainer)
    trainer.train()
    row = {"switch": config["switch"], "before": before, "after": accuracy(trainer)}
    tune.report({"row": row | {"working_seconds": time.time() - began}})


def sweep(micro_batch, generation, cpus):
    import ray
    from ray import tune

    ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    results = tune.Tuner(
        tune.with_resources(trial, {"cpu": cpus}),
        param_space={
            "switch": tune.grid_search(SWITCHES),
            "micro_batch": micro_batch,
            "generation": generation,
            "cpus": cpus,
        },
        run_config=tune.RunConfig(storage_path=str(WORK / "trl" / "tune"), verbose=0),
    ).fit()
    assert not results.errors, results.errors
    print("TABLE", json.dumps([result.metrics["row"] for result in results]))


if __name__ == "__main__":
    kind, *options = (int(word) if word.isdigit() else word for word in sys.argv[1:])
    if kind == "sweep":
        sweep(*options)
    else:
        take_turns({"grpo": grpo_trainer, "sft": sft_trainer}[kind](*options))
