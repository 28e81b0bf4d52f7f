"""Runs several trials on one GPU, each within its fraction, and compares their tokens a second with one trial's."""

from benchmarks.gpu.sweeps import run

STEPS = 8


def rate(outcomes):
    """Returns the tokens a second of some trials together, from the end of the first step to that of the last."""
    began, ended = min(o.steps[0]["time"] for o in outcomes), max(o.steps[-1]["time"] for o in outcomes)
    return sum(sum(outcome.series("tokens")[1:]) for outcome in outcomes) / (ended - began)


def check(bench):
    count = 4 if bench.roomy else 2
    trials = {f"packed {seed}": {"seed": seed, "resources.gpus": 1 / count} for seed in range(count)}
    # vLLM's start would take most of the part's time, and differ from trial to trial.
    base = bench.settings({"lora": {"rank": 32}, "train": {"max_steps": STEPS}, "rollout": {"engine": "torch"}})
    found = run(bench, base, trials | {"alone": {"seed": count, "resources.gpus": 1}})
    yield from (outcome.row(label) for label, outcome in found.items())
    alone, packed = rate([found["alone"]]), rate([found[label] for label in trials])
    yield {"case": f"{count} on a GPU", "tokens_per_second": packed, "alone": alone, "gain": packed / alone}
