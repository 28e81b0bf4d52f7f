"""Alarms: signs in a trial's step metrics that its RL is not working. docs/training.md has the rules.

They are stored nowhere, so they are the same after a resume, on shared steps and in old folders. Each is about the
latest steps, and clears when training recovers. Steps are read on demand: a healthy trial costs about three files.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain
from statistics import fmean

from curricle_trainers.storage.store import Store

Metrics = dict[str, float]

MIN_STEPS = 5
"""The fewest steps that can raise an alarm. As many first steps are the start, with which a trend is compared."""
SIGNAL_WINDOW = 20
"""The latest steps in which a lack of signal is looked for. It is long, since sparse rewards leave many steps empty."""
WINDOW = 10
"""The latest steps that the other alarms are about."""
SOLVED_ACCURACY = 0.9
LOW_ENTROPY = 0.1
"""An entropy has collapsed once it is below this many nats, and below a tenth of the start's."""
LARGE_GAP = 0.02
"""A log-prob gap has grown once it is above this many nats a token, and above three times the start's."""

NO_GRADIENT = (
    "no gradient: the latest steps had a gradient of 0, so the model is not learning. A group needs both better and "
    "worse responses: train on easier levels, add a warm_start, or raise algorithm.group_size"
)
CONSTANT_REWARD = (
    "constant reward: in the latest steps, all responses to a prompt got the same reward. Read them with "
    "`curricle export DIR --table rollouts`, and then correct the grader or train on levels that are sometimes solved"
)
COLLAPSING_ENTROPY = (
    "collapsing entropy: it has fallen below a tenth of its start with the task unsolved, so the model has stopped "
    "exploring. Lower train.lr, or raise algorithm.entropy_coef or algorithm.kl_coef"
)
MOSTLY_TRUNCATED = (
    "mostly truncated: in the latest steps, over half of the responses reached the length limit. Raise "
    "rollout.max_tokens, or add a warm_start that teaches the model to stop"
)
GROWING_GAP = (
    "growing log-prob gap: the engine and the trainer disagree over three times as much as at the start, so updates "
    "are off-policy. Set algorithm.mismatch, lower train.lr, or set train.precision to float32"
)


def alarm_name(message: str) -> str:
    """Returns the words with which an alarm's message begins, such as `no gradient`."""
    return message.partition(":")[0]


def step_metrics(store: Store, state: str) -> Metrics:
    """Returns the metrics of the step that led to a state. A missing or damaged record has none."""
    record = store.step(state)
    return {name: value for name, value in record["metrics"].items() if value is not None} if record else {}


def metrics_by_step(store: Store, state_at: Callable[[int], str]) -> Callable[[int], Metrics]:
    """Returns a reader of a trial's metrics by step, which reads each once. `state_at` is its history's `state`."""
    return cache(lambda step: step_metrics(store, state_at(step)))


def alarms(metrics: Callable[[int], Metrics], last: int) -> list[str]:
    """Returns the message of each alarm that holds after step `last`.

    `metrics(step)` returns the metrics of a step, counted from 1. It is asked repeatedly, so it should be cached.
    """
    if last < MIN_STEPS or (metrics(last) and "reward" not in metrics(last)):  # SFT has no rewards
        return []
    steps = _Steps(metrics, last)
    stalled = {
        NO_GRADIENT: steps.nearly_all(SIGNAL_WINDOW, "grad_norm", _lacks_gradient),
        CONSTANT_REWARD: steps.nearly_all(SIGNAL_WINDOW, "reward", steps.has_constant_reward),
        COLLAPSING_ENTROPY: steps.nearly_all(WINDOW, "entropy", steps.has_low_entropy),
        MOSTLY_TRUNCATED: steps.nearly_all(WINDOW, "truncated_rate", lambda step: step["truncated_rate"] > 0.5),
    }
    found = [message for message, holds in stalled.items() if holds]
    if found and steps.have_solved_the_task():
        found = []
    if steps.nearly_all(WINDOW, "logprob_gap", steps.has_large_gap):
        found.append(GROWING_GAP)
    return found


def _lacks_gradient(step: Metrics) -> bool:
    masked_by_capo = step.get("capo_phase") == 1 and step.get("capo_kept_share", 1) < 1
    return step["grad_norm"] == 0 and not masked_by_capo


class _Steps:
    """A trial's steps so far, and the tests that compare one of them with the others."""

    def __init__(self, metrics: Callable[[int], Metrics], last: int) -> None:
        self._metrics, self._last = metrics, last

    def nearly_all(self, window: int, name: str, test: Callable[[Metrics], bool]) -> bool:
        """Returns whether nine in ten of the latest steps pass a test, among those that have the metric `name`."""
        passed = failed = 0
        for step in map(self._metrics, self._latest(window)):
            if name not in step:
                continue
            if test(step):
                passed += 1
            else:
                failed += 1
            if 10 * failed > window:
                return False
        return passed >= max(MIN_STEPS, 9 * failed)

    def has_constant_reward(self, step: Metrics) -> bool:
        if "reward_std" in step:
            return step["reward_std"] == 0 or step.get("uniform_group_share") == 1
        # The first release recorded only the mean.
        return step["reward"] == self._metrics(self._last).get("reward")

    def has_low_entropy(self, step: Metrics) -> bool:
        # CAPO's first phase only reinforces, which lowers entropy by design.
        if step.get("capo_phase") == 1 or step["entropy"] >= LOW_ENTROPY:
            return False
        return step["entropy"] < self._start("entropy") / 10

    def has_large_gap(self, step: Metrics) -> bool:
        return step["logprob_gap"] > LARGE_GAP and step["logprob_gap"] > 3 * self._start("logprob_gap")

    def have_solved_the_task(self) -> bool:
        """Returns whether the latest answers are right. If the reward never changed, the grader may accept anything."""
        latest = [step for step in map(self._metrics, self._latest(WINDOW)) if {"accuracy", "reward"} <= step.keys()]
        if not latest or fmean(step["accuracy"] for step in latest) < SOLVED_ACCURACY:
            return False
        reward = latest[0]["reward"]
        # Steps 1, 2, 4 and so on stand for the whole run, which would be slow to read.
        earlier = (self._metrics(2**power) for power in range(self._last.bit_length()))
        return any(step.get("reward", reward) != reward for step in chain(latest, earlier))

    def _latest(self, window: int) -> range:
        return range(self._last, max(0, self._last - window), -1)

    def _start(self, name: str) -> float:
        """Returns a metric's mean over the first steps that have it. A step without a gradient has no gap."""
        values = []
        for step in map(self._metrics, range(1, self._last + 1)):
            if name in step:
                values.append(step[name])
            if len(values) == MIN_STEPS:
                break
        return fmean(values)
