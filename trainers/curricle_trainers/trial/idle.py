"""Finds the settings of a sweep that can have no effect, so that a comparison is not mistaken for a real one."""

from collections.abc import Iterable, Iterator

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.normalize import is_rl, trains

_OFF_POLICY = ("loss", "clip", "clip_high", "dual_clip")
"""Settings of `algorithm` that act on the probability ratio, which is 1 in a step's first update."""


def idle_settings(trials: Iterable[tuple[TrialConfig, TrialConfig]]) -> list[str]:
    """Returns a warning for each such setting. Each trial is given as it was written, and normalized."""
    warnings: dict[str, None] = {}
    written: dict[str, str] = {}
    effective: set[str] = set()
    for raw, config in trials:
        for section in _sections(config):
            name = getattr(config, section).name
            written |= {f"{section}.{key}": name for key in getattr(raw, section).non_default()}
            effective |= {f"{section}.{key}" for key in getattr(config, section).non_default()}
        warnings |= dict.fromkeys(_idle_in_rl(config) if is_rl(config) else ())
    dropped = [f"{key} has no effect on any trial here ({written[key]})" for key in written if key not in effective]
    return [*warnings, *dropped]


def _sections(config: TrialConfig) -> tuple[str, ...]:
    """Returns the sections to check. It is usual for one sweep's settings of RL to reach its SFT trials too."""
    if is_rl(config):
        return "algorithm", "curriculum"
    return ("curriculum",) if trains(config) else ()


def _idle_in_rl(config: TrialConfig) -> Iterator[str]:
    settings, spec = config.algorithm, ALGORITHMS[config.algorithm.name]
    idle = settings.non_default(*_OFF_POLICY)
    if not POLICY_LOSSES[settings.loss].uses_clip:  # a plugin's loss may differ even at a ratio of 1
        idle.pop("loss", None)
    if idle and settings.mini_batches * settings.passes == 1:
        yield (
            f"{settings.name}: {', '.join(f'algorithm.{key}' for key in idle)} can have no effect with one update a "
            "step, where the probability ratio is 1. Raise algorithm.mini_batches or algorithm.passes"
        )
    if config.capo.non_default() and spec.advantage_sign:
        outcome = "has no effect" if spec.advantage_sign > 0 else "leaves it no gradient before the switch"
        yield f"{settings.name}: all its advantages have one sign, so CAPO {outcome}"
