"""Rollout engines, and the manager that spreads a batch over them and grades what they return."""
