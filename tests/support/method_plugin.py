"""A curriculum of each form, an estimator and a loss, all with options."""

import random
from collections import defaultdict

import curricle


@curricle.curriculum("skewed")
def skewed(levels, phase, power: float = 1):
    return {level: level**power for level in levels[:phase]}


@curricle.curriculum("halves")
def halves(levels, phase, step, steps):
    return [levels[0] if step < steps / 2 else levels[-1]]


@curricle.curriculum("forgetful")
class Forgetful:
    """It draws from its own generator, changes while it is asked, and holds what JSON and pickle cannot."""

    def __init__(self, levels, decay: float = 0.5):
        self.levels, self.decay, self.rng = levels, decay, random.Random(0)
        self.rewards = defaultdict(lambda: 1.0)

    def weights(self, step, steps):
        return {level: self.rewards[level] + self.rng.random() for level in self.levels}

    def observe(self, feedback):
        for problem, rewards in zip(feedback.problems, feedback.rewards, strict=True):
            self.rewards[problem.difficulty] = self.decay * self.rewards[problem.difficulty] + rewards.mean()
        return {"easiest": self.rewards[self.levels[0]]}


@curricle.estimator("scaled")
def scaled(batch, factor: float = 1):
    return factor * batch.centred()


@curricle.loss("reinforce")
def reinforce(inputs, imitation: float = 0):
    return -(inputs.advantages + imitation) * inputs.logprobs
