"""What verl and TRL call our settings. Errors and the manual's page on them both read this table."""

from typing import NamedTuple


class Term(NamedTuple):
    """One of our keys, with its names elsewhere, separated by spaces."""

    ours: str
    verl: str
    trl: str
    note: str = ""
    """How a value has to change on the way."""


ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout"))

TERMS = [
    Term("model.name", f"{MODEL}.path", "model_name_or_path"),
    Term("model.revision", "", "model_revision"),
    Term("dataset.path", "data.train_files", "dataset_name", "Set `dataset.name` to `file`"),
    Term("dataset.eval_path", "data.val_files", ""),
    Term("dataset.columns.problem", "data.prompt_key", ""),
    Term(
        "dataset.max_prompt_tokens",
        "data.max_prompt_length data.filter_overlong_prompts",
        "",
        "Longer prompts are left out, never cut",
    ),
    Term(
        "dataset.grader",
        " ".join(f"{top}custom_reward_function.{key}" for top in ("reward.", "") for key in ("name", "path")),
        "reward_funcs",
        "It names a function under `@curricle.reward`, whose file is listed in `plugins`",
    ),
    Term("dataset.rewards", "", "reward_weights", "Weights go by the rewards' names"),
    Term("prompt.chat_template_kwargs", "data.apply_chat_template_kwargs", "chat_template_kwargs"),
    Term("algorithm.name", "algorithm.adv_estimator", "", "verl's `gae` is `ppo`"),
    Term("algorithm.group_size", f"{ROLLOUT}.n", "num_generations"),
    Term(
        "algorithm.mini_batches",
        f"{ACTOR}.ppo_mini_batch_size",
        "",
        "It counts updates, so it is verl's train_batch_size / ppo_mini_batch_size",
    ),
    Term("algorithm.passes", f"{ACTOR}.ppo_epochs", "num_iterations"),
    Term("algorithm.clip", f"{ACTOR}.clip_ratio {ACTOR}.clip_ratio_low", "epsilon"),
    Term("algorithm.clip_high", f"{ACTOR}.clip_ratio_high", "epsilon_high"),
    Term("algorithm.dual_clip", f"{ACTOR}.clip_ratio_c", ""),
    Term("algorithm.loss", f"{ACTOR}.policy_loss.loss_mode", "", "verl's `vanilla` is `ppo`"),
    Term(
        "algorithm.aggregation",
        f"{ACTOR}.loss_agg_mode",
        "loss_type",
        "TRL's `grpo` is `seq-mean-token-mean`, `dapo` is `token-mean` and `dr_grpo` is `seq-mean-token-sum-norm`",
    ),
    Term("algorithm.normalize_std", "algorithm.norm_adv_by_std_in_grpo", "scale_rewards", "TRL's `group` is true"),
    Term("algorithm.entropy_coef", f"{ACTOR}.entropy_coeff", ""),
    Term("algorithm.kl_coef", f"{ACTOR}.kl_loss_coef algorithm.kl_ctrl.kl_coef", "beta", "Above 0 it turns KL on"),
    Term("algorithm.kl_in", f"{ACTOR}.use_kl_loss algorithm.use_kl_in_reward", "", "It is `loss` or `reward`"),
    Term("algorithm.kl_estimator", f"{ACTOR}.kl_loss_type algorithm.kl_penalty", "", "verl's `low_var_kl` is `k3`"),
    Term("algorithm.kl_target", "algorithm.kl_ctrl.target_kl", ""),
    Term("algorithm.dynamic_sampling", "algorithm.filter_groups.enable", "", "The algorithm `dapo` has it on"),
    Term(
        "algorithm.overlong_buffer",
        "reward.reward_kwargs.overlong_buffer_cfg.len",
        "",
        "It is a fraction of `rollout.max_tokens`",
    ),
    Term("algorithm.mismatch", "algorithm.rollout_correction.rollout_is", "vllm_importance_sampling_mode"),
    Term("algorithm.critic_lr", "critic.optim.lr", ""),
    Term("algorithm.value_clip", "critic.cliprange_value", ""),
    Term("lora.rank", f"{MODEL}.lora_rank", "lora_r r"),
    Term("lora.alpha", f"{MODEL}.lora_alpha", "lora_alpha"),
    Term("lora.targets", f"{MODEL}.target_modules", "lora_target_modules"),
    Term("train.lr", f"{ACTOR}.optim.lr", "learning_rate"),
    Term(
        "train.batch_size",
        "data.train_batch_size",
        "per_device_train_batch_size gradient_accumulation_steps",
        "It counts a step's prompts on all ranks together, where TRL counts one device's responses",
    ),
    Term("train.max_steps", "trainer.total_training_steps", "max_steps"),
    Term("train.epochs", "trainer.total_epochs", "num_train_epochs"),
    Term("train.schedule", f"{ACTOR}.optim.lr_scheduler_type", "lr_scheduler_type"),
    Term("train.warmup_steps", f"{ACTOR}.optim.lr_warmup_steps", "warmup_steps"),
    Term("train.warmup_ratio", f"{ACTOR}.optim.lr_warmup_steps_ratio", ""),
    Term("train.weight_decay", f"{ACTOR}.optim.weight_decay", "weight_decay"),
    Term("train.max_grad_norm", f"{ACTOR}.optim.clip_grad", "max_grad_norm"),
    Term(
        "train.micro_batch_tokens",
        f"{ACTOR}.ppo_max_token_len_per_gpu {ACTOR}.ppo_micro_batch_size_per_gpu",
        "",
        "It counts tokens, and is best left unset",
    ),
    Term("train.gradient_checkpointing", f"{MODEL}.enable_gradient_checkpointing", "gradient_checkpointing"),
    Term("train.precision", "", "bf16", "It is `bfloat16` or `float32`"),
    Term("rollout.max_tokens", "data.max_response_length", "max_completion_length"),
    Term("rollout.temperature", f"{ROLLOUT}.temperature", "temperature"),
    Term("rollout.top_p", f"{ROLLOUT}.top_p", "top_p"),
    Term("rollout.engine", f"{ROLLOUT}.name", "use_vllm", "It is `vllm` or `torch`"),
    Term("rollout.cache_gb", f"{ROLLOUT}.gpu_memory_utilization", "vllm_gpu_memory_utilization", "It counts GiB"),
    Term("eval.every", "trainer.test_freq", "eval_steps"),
    Term("eval.samples", f"{ROLLOUT}.val_kwargs.n", "num_generations_eval"),
    Term("eval.temperature", f"{ROLLOUT}.val_kwargs.temperature", ""),
    Term("checkpoint.every", "trainer.save_freq", "save_steps"),
    Term("checkpoint.keep", "trainer.max_actor_ckpt_to_keep", "save_total_limit"),
    Term("resources.workers", "trainer.n_gpus_per_node trainer.nnodes", "", "It counts all of a trial's FSDP ranks"),
]

TOP_KEYS = {
    "parameters": "W&B's `parameters` is `grid` here, with a list for each setting, as in seed: [0, 1, 2]",
    "method": "W&B's `method` is not needed: `grid` takes every combination, and `search` draws at random",
    "metric": "W&B's `metric` is not needed, since every measure is logged",
    "program": "W&B's `program` is not needed, since Curricle is the trainer",
    "defaults": "Hydra's `defaults` has no counterpart: a sweep is one file, with its settings under `base`",
    "hydra": "Hydra's sweeper is `grid` here, with a list for each setting, as in seed: [0, 1, 2]",
}
"""What to say of other tools' keys at the top of a file."""


def translate(key: str) -> str:
    """Returns a sentence on which setting of ours a key of verl or TRL is, or "" for any other key.

    TRL's names have no sections, so they count under any of ours.
    """
    for term in TERMS:
        tool = "verl" if key in term.verl.split() else "TRL" if key.rpartition(".")[2] in term.trl.split() else None
        if tool:
            return f"What {tool} calls that is base.{term.ours} here." + (f" {term.note}." if term.note else "")
    return ""
