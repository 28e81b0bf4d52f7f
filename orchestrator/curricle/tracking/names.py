"""The names that MLflow accepts."""

import re


def legal(name: str) -> str:
    """Returns a name without the characters that MLflow refuses, or parts that would mean something else in a path."""
    return "/".join(re.sub(r"[^\w. -]|^\.+|^$", "_", part) for part in name[:240].split("/"))
