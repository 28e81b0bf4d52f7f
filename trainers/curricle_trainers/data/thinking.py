"""Keeps the model's turn to one think block, which the chat template, the prefill and the reply may each bring."""

import re
from typing import Literal

OPEN, CLOSE = "<think>", "</think>"
OTHER_CLOSES = ("<channel|>",)
"""How chat templates with tags of their own, such as Gemma 4's, end an empty block when thinking is off."""

Block = Literal["none", "open", "closed"]
"""How far the think block of the model's turn has got."""


def at_end(prompt: str) -> Block:
    """Returns the block on which a prompt ends. Tags further up are the user's words, or an earlier turn's."""
    end = prompt.rstrip()
    return "open" if end.endswith(OPEN) else "closed" if end.endswith((CLOSE, *OTHER_CLOSES)) else "none"


def after(text: str, before: Block) -> Block:
    """Returns the block after more text of the model's turn."""
    return "closed" if CLOSE in text else "open" if OPEN in text else before


def continued(text: str, prompt: str, block: Block) -> str:
    """Returns a prefill or a reply as it goes on from a prompt: without the tags that are there, and with any lacking.

    Where the prompt has closed the block, reasoning stays, as plain text before the answer.
    """
    opens = text.lstrip().startswith(OPEN)
    reasoning, closes, rest = (text.lstrip().removeprefix(OPEN) if opens else text).partition(CLOSE)
    if not opens and (not closes or OPEN in reasoning):  # it has no block, though it may speak of the tags
        return text
    if block == "none":
        return text if opens else OPEN + text
    if block == "open":
        return (reasoning.lstrip() if opens and prompt[-1].isspace() else reasoning) + closes + rest
    return f"{reasoning.strip()}\n\n{rest.lstrip()}".lstrip() if closes else reasoning.lstrip()


def closed(reply: str, reasoning: str) -> str:
    """Returns a reply that ends its open block: after `reasoning` if it goes on from there, and otherwise at once."""
    if CLOSE in reply:
        return reply
    rest = reply.removeprefix(reasoning)
    return (
        f"{reasoning}\n{CLOSE}\n\n{rest.lstrip()}"
        if reasoning and reply != rest and rest.strip()
        else f"\n{CLOSE}\n\n{reply}"
    )


def without_tags(trace: str) -> str:
    """Returns a trace for a grader that adds the tags itself. An answer in its tags goes with them."""
    if not re.search("</?think>|<answer>.*</answer>", trace, re.DOTALL):
        return trace
    parts = re.split("</?think>|<answer>(?:(?!<answer>).)*?</answer>", trace, flags=re.DOTALL)
    return "\n\n".join(part.strip() for part in parts if part.strip())


def as_one_block(trace: str) -> str:
    """Returns a trace with at most one block, for a grader that adds none. All before its last close is reasoning."""
    if not trace.lstrip().startswith(OPEN) or trace.count(OPEN) == trace.count(CLOSE) == 1:
        return trace
    reasoning, _, rest = trace.rpartition(CLOSE) if CLOSE in trace else (trace, "", "")
    return f"{OPEN}\n{without_tags(reasoning)}\n{CLOSE}{rest.replace(OPEN, '')}"


def restored(completion: str, block: Block, wants_opening: bool) -> str:
    """Returns a completion with the tags that its prompt took over, for a grader that requires them."""
    if block == "closed" and CLOSE not in completion:
        place = max(completion.find("<answer>"), 0)
        completion = completion[:place] + CLOSE + completion[place:]
    lacks_opening = wants_opening and block != "none" and not completion.lstrip().startswith(OPEN)
    return OPEN + completion if lacks_opening else completion
