"""Reads a cell of chat messages, in OpenAI's form or ShareGPT's."""

import re
from typing import Any, NamedTuple

from curricle_datasets.files.cells import decoded
from curricle_datasets.files.rows import Row

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "ai"), "assistant"),
}
"""The role that chat templates know, for each that data has."""

_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*['"](?:role|content|from|value)['"]\s*:""")
_FORM = "a list of messages, each with text in 'role' and 'content', or in 'from' and 'value'"


class Message(NamedTuple):
    """One turn of a chat."""

    role: str
    content: str
    taught: bool = True
    """False where the data marks the turn as context only, as `weight: 0` does."""


def holds_messages(value: object) -> bool:
    """Returns whether a cell is meant as chat messages: a list, or a list of them that was saved as text."""
    return isinstance(value, list) or (isinstance(value, str) and bool(_AS_TEXT.match(value)))


def with_thinking(thinking: str, reply: str) -> str:
    """Returns a reply that begins with its reasoning, in one think block."""
    inner = thinking.strip().removeprefix("<think>").removesuffix("</think>").strip()
    return reply if not inner or "</think>" in reply else f"<think>\n{inner}\n</think>\n\n{reply.lstrip()}"


def read_messages(row: Row, key: str, *, has_image: bool = False, any_role: bool = False) -> list[Message]:
    """Returns the messages in a column. Raises InputError, naming the row, for what a text chat cannot hold.

    With `has_image`, a message may mark the place of the row's image. With `any_role`, an unknown role stays as it is.
    """
    turns = decoded(row.get(key))
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) for turn in turns):
        raise row.error(f"{key!r} must be {_FORM}, not {str(turns)[:60]!r}")
    return [_message(row, key, turn, has_image, any_role) for turn in turns]


def read_history(row: Row, key: str) -> list[Message]:
    """Returns the earlier turns that LLaMA-Factory keeps as pairs of a question and a reply."""
    pairs = decoded(row.get(key)) or []
    for pair in pairs if isinstance(pairs, list) else [None]:
        if not isinstance(pair, list) or [type(text) for text in pair] != [str, str]:
            raise row.error(f"{key!r} must be a list of pairs, each a question and its reply, not {str(pairs)[:60]!r}")
    return [Message(role, text) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)]


def _message(row: Row, key: str, turn: dict[str, Any], has_image: bool, any_role: bool) -> Message:
    # Parquet gives every message the fields that any has, so an absent one is None.
    speaker, content = _first(turn, "role", "from"), _first(turn, "content", "value")
    if turn.get("tool_calls") or turn.get("function_call") or speaker in ("function_call", "tool_call"):
        raise row.error(f"{key!r} has a tool call, which is not read. Write it out in the message's text")
    if isinstance(content, list):
        content = "".join(_part(row, key, part, has_image) for part in content)
    elif isinstance(content, int | float):
        content = str(content)
    if not isinstance(speaker, str) or not isinstance(content, str):
        raise row.error(f"{key!r} must be {_FORM}, not {str(turn)[:60]!r}")
    role = ROLES.get(speaker.strip().lower(), speaker if any_role else None)
    if role is None:
        raise row.error(f"{key!r} has a turn of {speaker[:40]!r}. The roles are system, user, assistant and tool")
    if role == "assistant" and isinstance(thinking := _first(turn, "reasoning_content", "thinking", "reasoning"), str):
        content = with_thinking(thinking, content)
    return Message(role, content, _first(turn, "weight", "train", "loss") != 0)


def _first(turn: dict[str, Any], *fields: str) -> Any:
    return next((turn[field] for field in fields if turn.get(field) is not None), None)


def _part(row: Row, key: str, part: object, has_image: bool) -> str:
    kind = part.get("type") if isinstance(part, dict) else type(part).__name__
    if isinstance(part, dict) and kind == "text" and isinstance(part.get("text"), str):
        return str(part["text"])
    if kind == "image" and has_image:
        return ""
    raise row.error(
        f"{key!r} has a part of the type {str(kind)[:40]!r}. Only text is read, and one image in a column of its own"
    )
