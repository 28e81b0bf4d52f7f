"""Runs a rollout engine to the end of its requests."""

STOPS = frozenset(range(2, 264, 12))
"""Enough stop tokens that a tiny random model's responses end at many lengths."""


def generate(engine, requests, sampling):
    """Returns the completions in the order of their ids."""
    return sorted((c for finished in engine.generate(requests, sampling) for c in finished), key=lambda c: c.id)
