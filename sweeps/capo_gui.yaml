# CAPO (arXiv 2512.02580), Table 2 and its ScreenSpot-Pro results, with the settings of its appendix.
# A comment marks each value that the paper leaves open. Those are GUI-R1's, whose set-up it follows: see docs/gui.md.
name: capo-gui
base:
  model: Qwen/Qwen2.5-VL-3B-Instruct
  dataset: gui         # GUI-R1-3K, with GUI-R1's reward. The appendix describes a reward for clicks only
  prompt: {max_pixels: 1258291}              # not stated
  algorithm:
    group_size: 5      # not stated
    aggregation: seq-mean-token-mean         # Eq. 4 and 5
    passes: 2
    kl_coef: 0.02
    clip: 0.2          # not stated; verl's default
  train:               # the paper also has a dropout of 0.1, and here there is none
    lr: 5e-6
    schedule: cosine
    batch_size: 128    # taken to be prompts a step, with its 8 accumulation steps included
    epochs: 3
    freeze_vision: false                     # not stated
  rollout: {max_tokens: 1024, temperature: 1.0}   # the temperature is not stated
  eval:
    temperature: 0     # not stated
    max_pixels: model  # not stated; GUI-R1 caps pixels in training only
    benchmarks: [guiact_web, omniact_web, androidcontrol_low, androidcontrol_high, screenspot_pro]
  seed: 0              # one run a setting, as far as the paper says. Add grid.seed=[0,1,2] for honest intervals
  checkpoint: {final: weights}   # a third of the disk or less. Set `all` if you mean to `extend` a trial
grid:
  algorithm: [zero_shot, grpo]
  capo.switch: [0, 0.3]
rules:
  - {when: {algorithm: zero_shot}, set: {label: Zero-shot}}
  - {when: {algorithm: grpo, capo.switch: 0}, set: {label: GRPO}}
  - {when: {algorithm: grpo, capo.switch: 0.3}, set: {label: GRPO + CAPO}}
