"""Keeps the engines' weights up with the policy's, and has engines that sleep do so while the trainer runs."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from curricle_trainers import distributed
from curricle_trainers.engines.base import Completion, DetachedEngine, Engine, Request, Sampling
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Heartbeat, SleepError

log = logging.getLogger(__name__)

PROBES = [Request(i, tuple(range(10 + i, 50, 1 + i)), seed=0, max_tokens=4) for i in range(4)]
"""What an engine answers before and after its first sleep."""
PROBE_TOLERANCE = 0.1
"""How far a log-prob may move between the two. Some kernels add in an order that varies."""


class WeightSync:
    """Sends an engine the weights that it lacks. Every rank has one, and all make the same calls.

    An engine that sleeps wakes when it is sent weights, and stays awake until `sleep` or the policy's next forward
    pass. So an evaluation and the rollouts that follow it share one sync.
    """

    def __init__(self, policy: Policy, engine: Engine | None, heartbeat: Heartbeat, published: str | None) -> None:
        """`published` names the state whose weights are the published model's, if the policy began as that model."""
        self._policy, self._engine, self._heartbeat = policy, engine, heartbeat
        self._held: str | None = None
        """The state whose weights the engines have. With None, they lack even the frozen ones."""
        self._sent = False
        """Whether the engines know that state's name."""
        self._sleeper: DetachedEngine | None = None
        self._awake = False
        if isinstance(engine, DetachedEngine):
            # An engine that has served another job, or has slept, no longer has what it read.
            if not distributed.any_rank(not engine.connect()):
                self._held = published
            if policy.runtime.engine_sleeps:
                self._sleeper = engine
                self._check_sleep(engine)
                policy.register_forward_pre_hook(lambda *_: self.sleep(), prepend=True)

    def update(self, state: str) -> None:
        """Gives the engines the policy's weights, which are those of `state`, unless they have them."""
        if state == self._held and self._sent:
            return
        weights = iter(()) if state == self._held else self._weights(frozen=self._held is None)
        if self._engine:
            activity = self._heartbeat.activity
            if not (self._sent or isinstance(self._engine, DetachedEngine)):
                self._heartbeat.activity = "loading"  # an engine in this process may read its model only now
            self._engine.load_weights(weights, state)
            self._heartbeat.activity = activity
        for _ in weights:  # gathering a weight takes every rank, even one that has no engine
            pass
        self._held, self._sent, self._awake = state, True, True

    def sleep(self) -> None:
        """Has an engine that sleeps leave the GPU's memory to the trainer."""
        if self._sleeper and self._awake:
            self._sleeper.sleep()
            self._held, self._awake = None, False

    def _weights(self, frozen: bool) -> Iterator[tuple[str, Tensor]]:
        for weight in self._policy.weights(frozen, getattr(torch, self._policy.runtime.precision)):
            self._heartbeat.beats += 1
            yield weight

    def _check_sleep(self, engine: Engine) -> None:
        """Raises SleepError if the engine answers otherwise after a sleep. It is left asleep.

        Sleep discards whatever the engine holds, which for some models is more than the policy sends. The job's size
        counts on the memory, so only the scheduler can fall back on an engine that stays awake.
        """
        answers = []
        self._held = None
        for _ in range(2):
            self.update("probe")
            made = engine.generate(PROBES, Sampling(0.0, 1.0, frozenset()))
            answers.append(sorted((one for finished in made for one in finished), key=lambda one: one.id))
            self.sleep()
        if not all(map(_alike, *answers)):
            raise SleepError("the same weights gave other log-probs after it")
        log.info("The engine's sleep has passed its check")


def _alike(first: Completion, second: Completion) -> bool:
    """Returns whether two greedy responses agree, up to any tie between two tokens."""
    for place, (one, other) in enumerate(zip(first.logprobs, second.logprobs, strict=True)):
        if not abs(one - other) <= PROBE_TOLERANCE:
            return False
        if first.tokens[place] != second.tokens[place]:
            break
    return True
