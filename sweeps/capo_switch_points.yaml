# CAPO (arXiv 2512.02580), Figure 4: how the switch point changes GRPO's results. All trials with a
# switch share their positive-only steps. A comment marks each value that the paper leaves open.
name: capo-switch-points
base:
  model: Qwen/Qwen2.5-Math-7B   # not stated for this figure
  # 5,586 problems, less those with a longer prompt. The prompt and the 1/0 reward are not stated.
  dataset: {name: math, train_levels: 3-5, max_prompt_tokens: 1024}
  algorithm:
    group_size: 16     # stated for GRPO only
    aggregation: seq-mean-token-mean         # Eq. 4 and 5
    kl_coef: 0.001     # Eq. 5 has a KL term, and its weight is not stated; SimpleRL-Zoo's, which it cites
    clip: 0.2          # not stated; verl's default
  train:
    lr: 1e-5
    schedule: constant # not stated
    batch_size: 128    # stated for PPO, RLOO and Reinforce++ only
    epochs: 2          # stated for GRPO only
  rollout: {max_tokens: 1024, temperature: 0.7, top_p: 0.7}
  eval:
    max_tokens: 3000
    temperature: 0
    # AMC is taken to be the 40 problems of 2023: the paper's scores are multiples of 2.5.
    benchmarks: [aime24, amc23, math500, gsm8k, minerva, olympiadbench, college_math]
  seed: 0              # one run a setting, as far as the paper says. Add grid.seed=[0,1,2] for honest intervals
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  capo.switch: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]   # the text names only 0.2 and 0.3
