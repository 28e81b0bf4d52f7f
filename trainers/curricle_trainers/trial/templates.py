"""The placeholders of `prompt.template`, and the version of the rules by which prompts are rendered."""

import re
from collections.abc import Mapping

from curricle_datasets.core.registry import Registry, Versions

PROBLEM = "{problem}"
_BRACES = re.compile(r"\\[A-Za-z]{2,}(?:\{[^{}]*\})+|\{\{[^{}]*\}\}|\{([^\W\d][\w .-]{0,59})\}")
r"""Matches `{name}`, with the name in its group, and also the braces that are text: `\boxed{x}` and `{{x}}`."""

RENDERING: Registry[bool] = Registry("prompt")
RENDERING.add("rendering", True, version=2, earlier={1: False})


def is_corrected(versions: Versions | None) -> bool:
    """Returns whether a folder with these versions renders prompts by today's rules.

    Version 1 fills no column, leaves think tags as they come, and lets a chat template drop a system turn.
    """
    return RENDERING[RENDERING.at("rendering", versions)]


def placeholders(template: str | None) -> tuple[str, ...]:
    """Returns the sorted names that a template has in braces, other than `problem`."""
    return tuple(sorted(set(_BRACES.findall(template or "")) - {"", "problem"}))


def fill(template: str, problem: str, columns: Mapping[str, str]) -> str:
    """Returns a template with the problem and the columns in their places. Braces in their texts are left alone."""
    parts = (_BRACES.sub(lambda match: columns.get(match[1], match[0]), part) for part in template.split(PROBLEM))
    return problem.join(parts)
