"""Decorators with which a file named under `plugins:` adds tasks, rewards, curricula, estimators and losses."""
