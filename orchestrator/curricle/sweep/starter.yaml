# A sweep: the settings of `base`, run once for each combination of the lists under `grid`.
#   curricle plan FILE            checks it and lists its trials
#   curricle run FILE --smoke     tries each kind of trial for two steps
#   curricle run FILE             runs it. Run it again to resume, or after you change it
# As it stands it is small enough for a laptop's CPU, and too small to settle anything.

# plugins: [rewards.py]           # Python files with your own rewards, tasks, curricula or losses

base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct   # a hub id or a folder
  dataset:
    name: linear_depth            # a generated task. For your own data, replace this whole section with
                                  #   dataset: {name: file, path: problems.csv}
    train_levels: 1-2             # the difficulties to train on
    eval_levels: 1-4              # those that are not trained on are reported as `ood`
    train_size: 64                # problems a level
    eval_size: 16
  algorithm: sft                  # or grpo, ppo, dapo, gspo and more. RL wants a lower rate, such as 1e-6
  lora: {rank: 32}                # leave it out to train every weight
  train: {lr: 1e-3, batch_size: 8, max_steps: 16}
  rollout: {max_tokens: 160}      # the longest response, in evaluation too

grid:                             # any setting that changes training can be an axis, such as train.lr: [1e-4, 1e-3]
  label:                          # your methods, each with a name for tables and what it changes
    Mixed: {}
    Easy first: {curriculum: up_to_diff}
  seed: [0, 1, 2]                 # intervals count the spread between seeds, so they need several
