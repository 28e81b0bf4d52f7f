"""DAPO, Decoupled Clip and Dynamic Sampling Policy Optimization (Yu et al., arXiv 2503.14476).

It is GRPO with three changes, each of which is a setting that any algorithm may use:

    clip-higher         the ratio is clipped to [0.8, 1.28]. The dual clip of 10 is from the authors' script
    dynamic sampling    groups that are all right or all wrong are replaced
    overlong penalty    R += min(0, (L - B - length) / B), where L is the limit on tokens and B its last fifth
"""

from dataclasses import replace

from curricle_trainers.algorithms.base import ALGORITHMS
from curricle_trainers.algorithms.grpo import GRPO

SAMPLING_AND_PENALTY = {"dynamic_sampling": True, "overlong_buffer": 0.2}

ALGORITHMS.add("dapo", replace(GRPO, defaults=SAMPLING_AND_PENALTY | {"clip_high": 0.28, "dual_clip": 10.0}))
