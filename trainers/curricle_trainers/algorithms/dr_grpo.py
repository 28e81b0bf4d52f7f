"""Dr. GRPO, GRPO Done Right (Liu et al., arXiv 2503.20783).

    A = R - mean(R)

It drops GRPO's two divisions that bias it: by the group's standard deviation, and by the response's length, for which
it takes `rollout.max_tokens`. As in the authors' code, a truncated response earns nothing.
"""

from dataclasses import replace

from curricle_trainers.algorithms.base import ALGORITHMS
from curricle_trainers.algorithms.grpo import GRPO

DEFAULTS = {"normalize_std": False, "aggregation": "seq-mean-token-sum-norm", "fail_truncated": True}

ALGORITHMS.add("dr_grpo", replace(GRPO, defaults=DEFAULTS))
