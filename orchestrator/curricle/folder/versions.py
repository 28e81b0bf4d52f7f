"""The versions that a run records: of the installed packages, and of the code beside its sweep file."""

import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = ("curricle", "torch", "transformers", "peft", "vllm", "ray", "mlflow", "math-verify")


def git_commit(directory: Path) -> str | None:
    """Returns the commit that is checked out in a directory, or None if git knows of none."""
    with suppress(OSError):
        found = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=directory, capture_output=True)
        return found.stdout.decode().strip() or None
    return None


def package_versions() -> dict[str, str]:
    """Returns the version of each of `PACKAGES` that is installed."""
    found = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
