"""The training loop, a step, the objectives and evaluation."""
