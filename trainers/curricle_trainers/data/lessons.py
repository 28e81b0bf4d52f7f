"""The token sequences on which SFT takes its loss: one for a plain problem, and one or more for a conversation."""

from dataclasses import dataclass

from curricle_trainers.data.problems import ProblemSet
from curricle_trainers.data.prompts import earlier_replies
from curricle_trainers.models.tokens import Tokens


@dataclass(frozen=True)
class Lesson:
    """A prompt, and the tokens that follow it."""

    prompt: Tokens
    response: Tokens
    taught: tuple[bool, ...]
    """For each token of the response, whether it is the assistant's. The others are the turns in between."""


def lessons(data: ProblemSet, index: int) -> list[Lesson]:
    """Returns the sequences that teach each of a problem's replies, after the very prompt that would ask for it.

    Turns share a sequence while each prompt begins with all that came before. A chat template that rewrites the
    history, as Qwen3's drops earlier reasoning, starts a new one. So no template needs to mark the assistant's tokens.
    """
    renderer, earlier = data.renderer, earlier_replies(data.problems[index])
    pairs = list(zip(renderer.prompts(earlier, data.source), renderer.targets(earlier), strict=True))
    found: list[Lesson] = []
    for prompt, target in [*pairs, (data.prompts[index], data.targets[index])]:
        if len(prompt) + len(target) > renderer.context:
            raise renderer.too_long(data.source, data.problems[index], len(prompt) + len(target))
        taught, before = (True,) * len(target), found[-1].prompt + found[-1].response if found else ()
        if before and prompt[: len(before)] == before:
            last, between = found.pop(), prompt[len(before) :]
            prompt, target = last.prompt, last.response + between + target
            taught = last.taught + (False,) * len(between) + taught
        found.append(Lesson(prompt, target, taught))
    return found
