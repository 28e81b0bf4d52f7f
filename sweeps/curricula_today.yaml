# Today's RL baselines crossed with today's curricula, on Countdown: does a curriculum help, and does that depend on the loss?
# No paper ran this grid. Each algorithm and curriculum keeps its authors' values, and a comment marks each choice of ours.
name: curricula-today
base:
  model: Qwen/Qwen2.5-1.5B-Instruct   # our choice
  dataset:
    name: countdown
    train_levels: 2-5      # our choice: four levels to train on, and two harder ones that are only evaluated
    eval_levels: 2-7
    train_size: 4096       # our choice, like the next
    eval_size: 256
  algorithm:
    group_size: 8          # as in Dr. GRPO and in positive-only and negative-only training; DAPO samples 16
    mini_batches: 4        # our choice. With one update a step, every loss and clip has the same gradient; DAPO makes 16
  train: {lr: 1e-6, batch_size: 128, max_steps: 400}   # our choice
  rollout: {max_tokens: 1024, temperature: 1.0}        # our choice
  eval: {every: 50, samples: 8, temperature: 1.0}      # our choice: pass@k needs several samples
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  algorithm: [grpo, dapo, dr_grpo, gspo, cispo, psr, nsr]
  curriculum: [standard, gaussian, cosine, bandit, pass_rate]
  seed: [0, 1, 2]          # our choice
rules:
  # Our choices. Rewards here are 0 and 1, half as far apart as DAPO's, so the overlong penalty is halved too.
  # A trial whose groups are nearly all right or all wrong trains on those that it found, where DAPO's code would stop.
  - when: {algorithm: [dapo, cispo]}
    set: {algorithm.overlong_penalty: 0.5, algorithm.short_batch: train}
