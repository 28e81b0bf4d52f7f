# CAPO (arXiv 2512.02580), Table 1 and the out-of-domain pair of Figure 5, with the settings of its appendix.
# A comment marks each value that the paper leaves open. gpqa_diamond is gated: see docs/tasks.md.
name: capo-math
base:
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
    benchmarks: [aime24, amc23, math500, gsm8k, minerva, olympiadbench, college_math, arc_challenge, gpqa_diamond]
  seed: 0              # one run a setting, as far as the paper says. Add grid.seed=[0,1,2] for honest intervals
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  model: [Qwen/Qwen2.5-Math-7B, Qwen/Qwen2.5-Math-1.5B]
  algorithm: [zero_shot, grpo, ppo, rloo, reinforce_pp]
  capo.switch: [0, 0.2]   # Table 1's is not stated. The method says 10 or 20%, and the analysis 20-30%
rules:
  - {when: {algorithm: zero_shot}, set: {label: CoT}}
  - {when: {algorithm: grpo, capo.switch: 0}, set: {label: GRPO}}
  - {when: {algorithm: grpo, capo.switch: 0.2}, set: {label: GRPO + CAPO}}
  - {when: {algorithm: ppo}, set: {algorithm.critic_lr: 1e-5}}   # not stated; verl's default, like GAE's
  - {when: {algorithm: ppo, capo.switch: 0}, set: {label: PPO}}
  - {when: {algorithm: ppo, capo.switch: 0.2}, set: {label: PPO + CAPO}}
  - {when: {algorithm: rloo, capo.switch: 0}, set: {label: RLOO}}
  - {when: {algorithm: rloo, capo.switch: 0.2}, set: {label: RLOO + CAPO}}
  - {when: {algorithm: reinforce_pp, capo.switch: 0}, set: {label: Reinforce++}}
  - {when: {algorithm: reinforce_pp, capo.switch: 0.2}, set: {label: Reinforce++ + CAPO}}
