# A positive control: an effect that is known to be there, and one that is known not to be. docs/control.md has the results.
# It needs no download. The model is random, and its warm start teaches it the format of `lookup` and leaves it guessing.
name: control
base:
  model: control_model
  dataset: {name: lookup, eval_levels: [1, 2, 6]}
  warm_start:
    seed: 0
    train_levels: [1, 2, 6]
    train: {lr: 2e-3, batch_size: 16, max_steps: 300, schedule: cosine}
  # Once every response is right, dynamic sampling cannot fill a batch.
  algorithm: {group_size: 8, mini_batches: 2, critic_lr: 1e-3, short_batch: train, max_sampling_rounds: 2}
  train: {lr: 1e-3, batch_size: 16, max_steps: 48}
  rollout: {max_tokens: 14}
grid:
  - {label: [curriculum], curriculum: [up_to_diff], seed: [0, 1, 2, 3, 4]}
  - {label: [hardest], dataset.train_levels: [6], seed: [0, 1, 2, 3, 4]}
  # Other seeds of the first setting. A change of no consequence, in the seventh decimal place, makes them a row of their own.
  - {label: [placebo], curriculum: [up_to_diff], train.weight_decay: [0.0100001], seed: [5, 6, 7, 8, 9]}
  - {curriculum: [up_to_diff], algorithm: [ppo, rloo, reinforce_pp, dapo, dr_grpo, gspo, cispo, psr, nsr]}
