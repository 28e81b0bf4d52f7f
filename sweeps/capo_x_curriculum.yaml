# The two papers crossed: does CAPO help where curricula over the data did not, and do the two interact?
# Neither paper ran this. Unmarked values are those of curriculum_limits.
name: capo-x-curriculum
base:
  model: Qwen/Qwen3-1.7B   # our choice: the one whose training curves that paper shows
  dataset:
    eval_size: 128
    filter: {tokenizer: Qwen/Qwen3-0.6B, max_prompt_tokens: 800, max_total_tokens: 1200}
  curriculum: {epochs_per_phase: 2, repeats: 1}
  algorithm:
    name: grpo
    group_size: 8          # not stated in the curriculum paper
    aggregation: seq-mean-token-mean   # CAPO's Eq. 5
    kl_coef: 0.001         # as in capo_math
  train: {lr: 1e-6, batch_size: 256}
  rollout: {max_tokens: 2000, temperature: 1.0}
  eval: {every: epoch, temperature: 0}
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  dataset:
    - {name: linear_depth, train_levels: 1-5, eval_levels: 1-18, train_size: 4096}
    - {name: knights_knaves, train_levels: 3-6, eval_levels: 3-10, train_size: 1024}
  curriculum: [standard, single_diff_inc, single_diff_dec, up_to_diff, down_to_diff]
  capo.switch: [0, 0.2]    # as in capo_math
  seed: [0, 1, 2]          # our choice
rules:
  - {when: {dataset: knights_knaves}, set: {rollout.max_tokens: 6000, train.lr: 3e-7}}
