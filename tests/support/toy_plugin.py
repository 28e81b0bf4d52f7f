"""A task that a tiny random model can learn in a few steps: write lower-case letters."""

import curricle


@curricle.reward("letters", reward_range=(0.0, 1.0))
def letters(completion, answer, truncated):
    share = sum("a" <= character <= "z" for character in completion) / max(1, len(completion))
    return curricle.Grade(correct=share > 0.1, format_ok=not truncated, reward=share)


@curricle.task("toy", grader="letters", train_levels=(1, 2), eval_levels=(1, 2, 3))
def toy(level, rng):
    return curricle.Problem(" ".join(str(rng.randrange(1000)) for _ in range(level)), "abc", trace="abc" * level)
