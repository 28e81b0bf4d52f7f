"""A reward that reads the problem and takes an option, and one to add to it."""

import re

import curricle


@curricle.reward("uses_numbers")
def uses_numbers(completion, answer, truncated, problem, partial: float = 0.1):
    if not set(re.findall(r"\d+", problem)) <= set(re.findall(r"\d+", completion)):
        return 0.0
    return 1.0 if completion.strip().endswith(answer) else partial


@curricle.reward("brevity")
def brevity(completion, answer, truncated, response_length):
    return 1 / response_length
