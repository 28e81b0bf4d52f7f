"""The rules of the alarms, on made-up step metrics."""

import random

import pytest

from curricle_trainers.storage.alarms import alarm_name, alarms

HEALTHY = {"reward_std": 0.4, "uniform_group_share": 0.3, "accuracy": 0.4, "grad_norm": 0.7, "entropy": 0.8}
HEALTHY |= {"truncated_rate": 0.1, "logprob_gap": 0.004, "capo_phase": 2, "capo_kept_share": 1}
DEAD = {"reward": 0, "reward_std": 0, "uniform_group_share": 1, "accuracy": 0, "grad_norm": 0}
SOLVED = DEAD | {"reward": 1, "accuracy": 1, "entropy": 0.001}
NO_SIGNAL = ["no gradient", "constant reward"]


def steps(count, **changes):
    return [HEALTHY | {"reward": 0.3 + step / 1000} | changes for step in range(count)]


def without(history, *names):
    return [{name: value for name, value in step.items() if name not in names} for step in history]


def first_release(history):
    return without(history, "reward_std", "uniform_group_share")


CASES = {
    "healthy": (steps(60), []),
    "never a reward": (steps(240, **DEAD), NO_SIGNAL),
    "never a reward, in a short run": (steps(5, **DEAD), NO_SIGNAL),
    "too early to tell": (steps(4, **DEAD), []),
    "one lucky step": (steps(60, **DEAD) + steps(1) + steps(3, **DEAD), NO_SIGNAL),
    "a level that is too hard": (steps(40) + steps(20, **DEAD), NO_SIGNAL),
    "a dry spell": (steps(40) + steps(12, **DEAD), []),
    "recovered": (steps(40, **DEAD) + steps(3), []),
    "only an entropy bonus": (steps(30, **DEAD | {"grad_norm": 0.01}), ["constant reward"]),
    "a reward that follows the problem": (steps(30, uniform_group_share=1, grad_norm=0), NO_SIGNAL),
    "solved": (steps(3) + steps(200, **SOLVED), []),
    "a grader that accepts anything": (steps(200, **SOLVED), NO_SIGNAL),
    "CAPO masks all": (steps(30, capo_phase=1, capo_kept_share=0, grad_norm=0), []),
    "CAPO sharpens": (steps(10, capo_phase=1) + steps(30, capo_phase=1, entropy=0.01), []),
    "CAPO without a reward": (steps(30, **DEAD, capo_phase=1), NO_SIGNAL),
    "SFT": ([{"loss": 0, "grad_norm": 0}] * 30, []),
    "collapse": (steps(10) + steps(10, entropy=0.03), ["collapsing entropy"]),
    "low entropy from the start": (steps(30, entropy=0.03), []),
    "a random model finds its format": (steps(10, entropy=5.5) + steps(20, entropy=0.4), []),
    "truncated": (steps(10) + steps(10, truncated_rate=0.8), ["mostly truncated"]),
    "learnt to stop": (steps(20, truncated_rate=1) + steps(2), []),
    "a growing gap": (steps(10) + steps(10, logprob_gap=0.05), ["growing log-prob gap"]),
    "a steady gap": (steps(30, logprob_gap=0.03), []),
    "a gap of rounding errors": (steps(10, logprob_gap=1e-8) + steps(10, logprob_gap=1e-6), []),
    "a gap after empty steps": (without(steps(8, **DEAD), "logprob_gap") + steps(20, logprob_gap=0.03), []),
    "an old folder, dead": (first_release(steps(30, **DEAD)), NO_SIGNAL),
    "an old folder, healthy": (first_release(steps(30)), []),
    "damaged records": ([{}, *steps(30, **DEAD), {}, *steps(2, **DEAD)], NO_SIGNAL),
    "a damaged last record": ([*steps(30, **DEAD), {}], NO_SIGNAL),
    "no records": ([{}] * 30, []),
}


def raised(history):
    return [alarm_name(message) for message in alarms(lambda step: history[step - 1], len(history))]


@pytest.mark.parametrize("case", CASES)
def test_a_history_raises_its_alarms_and_no_others(case):
    history, expected = CASES[case]
    assert raised(history) == expected


def test_rewards_in_half_of_the_steps_seldom_raise_an_alarm():
    rng = random.Random(0)
    histories = [[rng.choice([step, step | DEAD]) for step in steps(40)] for _ in range(300)]
    assert sum(bool(raised(history)) for history in histories) <= 1


@pytest.mark.parametrize(("changes", "most"), [({}, 3), (DEAD, 20), (SOLVED, 35)])
def test_few_steps_of_a_long_trial_are_read(changes, most):
    history, read = steps(5000, **changes), set()

    def metrics(step):
        read.add(step)
        return history[step - 1]

    alarms(metrics, len(history))
    assert 0 < len(read) <= most
