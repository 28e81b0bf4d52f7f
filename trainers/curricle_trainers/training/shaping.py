"""Changes to a response's reward and verdict that the algorithm's settings ask for."""

from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.rollout.manager import Rollout


def is_correct(rollout: Rollout, settings: AlgorithmConfig) -> bool:
    """Returns the verdict from which the algorithm learns."""
    return bool(rollout.grade.correct) and not (settings.fail_truncated and rollout.completion.truncated)


def shaped_reward(rollout: Rollout, settings: AlgorithmConfig, lowest: float, max_tokens: int) -> float:
    """Returns the reward from which the algorithm learns. `lowest` is the least that the grader gives."""
    reward = lowest if settings.fail_truncated and rollout.completion.truncated else float(rollout.grade.reward)
    if buffer := settings.overlong_buffer * max_tokens:
        spare = max_tokens - buffer - len(rollout.completion.tokens)
        reward += settings.overlong_penalty * min(0.0, spare / buffer)
    return reward
