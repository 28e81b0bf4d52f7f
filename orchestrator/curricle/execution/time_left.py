"""Estimates how long a run has left, from the pace that it has kept so far."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from statistics import fmean

from curricle.planning.stages import Stage


def _kind(stage: Stage) -> Hashable:
    """Stages of one kind are taken to need the same time for a step."""
    config = stage.spec.config
    return config.model.name, config.dataset.name, config.algorithm.name, config.train.batch_size


class TimeLeft:
    """The work left, over the rate at which work has been done since the first step, with loading and evaluation.

    Work is counted in the seconds that a step of its kind takes, or those of the other kinds until one has run.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._advanced = clock()
        self._left: dict[Stage, int] = {}
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._steps: dict[Hashable, int] = defaultdict(int)

    def expect(self, stages: Iterable[Stage]) -> None:
        """Adds a round's stages."""
        self._left |= {stage: stage.end - stage.start for stage in stages}

    def advance(self, stage: Stage, step: int, seconds: float) -> None:
        """Notes that a stage has reached `step`, and that its latest step took `seconds`."""
        if (new := self._left.get(stage, 0) - (stage.end - step)) > 0:
            if not self._steps:  # starting up is paid for once
                self._began = self._clock() - new * seconds
            self._left[stage] -= new
            self._seconds[_kind(stage)] += new * seconds
            self._steps[_kind(stage)] += new
            self._advanced = self._clock()

    def finish(self, stage: Stage) -> None:
        """Notes that a stage is done."""
        self._left.pop(stage, None)

    def seconds(self) -> float | None:
        """Returns the seconds left, or None before the first step and after the last."""
        done = sum(self._seconds.values())
        left = {stage: steps for stage, steps in self._left.items() if steps and stage.trials}
        if not done or not left:
            return None
        paces = {kind: seconds / self._steps[kind] for kind, seconds in self._seconds.items()}
        usual = fmean(paces.values())
        work = [steps * paces.get(_kind(stage), usual) for stage, steps in left.items()]
        # No stage ends sooner for there being room beside it.
        return max(sum(work) * (self._advanced - self._began) / done, *work)
