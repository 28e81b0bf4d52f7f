# CAPO (arXiv 2512.02580), Table 3: CAPO beside a static and an adaptive curriculum over the data.
# A comment marks each value that the paper leaves open.
name: capo-vs-curricula
base:
  model: Qwen/Qwen2.5-Math-7B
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
    benchmarks: [aime24, amc23, math500, gsm8k, minerva, olympiadbench]
  seed: 0              # one run a setting, as far as the paper says. Add grid.seed=[0,1,2] for honest intervals
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  - {algorithm: [zero_shot]}
  # static: easiest first by the starting model's 16 samples; the direction is not stated.
  # adarft: its authors' defaults, here under GRPO and with difficulties from those samples; neither is stated.
  - {algorithm: [grpo], curriculum: [standard, static, adarft]}
  - {algorithm: [grpo], capo.switch: [0.2]}   # not stated. The method says 10 or 20%, and the analysis 20-30%
rules:
  - {when: {algorithm: zero_shot}, set: {label: CoT}}
  - {when: {algorithm: grpo}, set: {label: GRPO}}
  - {when: {curriculum: static}, set: {label: GRPO + static curriculum}}
  - {when: {curriculum: adarft}, set: {label: AdaRFT}}
  - {when: {capo.switch: 0.2}, set: {label: GRPO + CAPO}}
