"""Runs the trainer at full size without a GPU, and counts what it would ask of one."""
