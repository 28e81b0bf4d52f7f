# "On the Limits of Curriculum Learning for Post-Training Large Language Models", sections 4 and C.1.
# A comment marks each value that the paper leaves open.
name: curriculum-limits
base:
  dataset:
    eval_size: 128
    filter: {tokenizer: Qwen/Qwen3-0.6B, max_prompt_tokens: 800, max_total_tokens: 1200}
  curriculum: {epochs_per_phase: 2, repeats: 1}
  algorithm:
    group_size: 8      # not stated. PPO's is set below
    kl_coef: 0         # not stated; verl's default
    critic_lr: 1e-5    # not stated; verl's default, like the clip ranges, GAE and the loss aggregation
    mini_batches: 1    # not stated; verl's default mini-batch is this whole batch
  train:
    lr: 1e-6
    batch_size: 256
    schedule: constant # not stated; verl's default for RL, like the weight decay and gradient clipping
  rollout: {max_tokens: 2000, temperature: 1.0}
  eval: {every: epoch, temperature: 0}   # the cadence is not stated; its figures plot epochs
  seed: 0              # one run a setting, as far as the paper says. Add grid.seed=[0,1,2] for honest intervals
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  model:
    - meta-llama/Llama-3.2-1B-Instruct   # only Gemma is called "instruct", but these follow a format zero-shot
    - meta-llama/Llama-3.2-3B-Instruct
    - Qwen/Qwen3-0.6B
    - Qwen/Qwen3-1.7B
    - Qwen/Qwen3-4B
    - google/gemma-2-9b-it
  dataset:
    - {name: linear_depth, train_levels: 1-5, eval_levels: 1-18, train_size: 4096}
    - {name: part_whole, train_levels: 2-10, eval_levels: 2-19, train_size: 4096}
    - {name: knights_knaves, train_levels: 3-6, eval_levels: 3-10, train_size: 1024}
  algorithm: [zero_shot, sft, grpo, ppo]
  curriculum: [standard, single_diff_inc, single_diff_dec, up_to_diff, down_to_diff]
rules:
  - {when: {dataset: part_whole}, set: {curriculum.epochs_per_phase: 1}}
  - {when: {dataset: knights_knaves}, set: {rollout.max_tokens: 6000, train.lr: 3e-7}}
  - {when: {algorithm: sft}, set: {train.lr: 1e-4, train.batch_size: 128, lora.rank: 32}}
  - {when: {algorithm: sft, dataset: knights_knaves}, set: {train.batch_size: 32}}
  # Not stated: the defaults of the SFT trainer of verl at 3cc7695, which the paper names. LoRA is on every linear layer.
  - when: {algorithm: sft}
    set: {train.schedule: cosine, train.warmup_ratio: 0.1, train.beta2: 0.95, lora.alpha: 16}
  # Not stated: verl's default for PPO. Overriding base.algorithm.group_size sets it for both algorithms.
  - {when: {algorithm: ppo, algorithm.group_size: 8}, set: {algorithm.group_size: 1}}
