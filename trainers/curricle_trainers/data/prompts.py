"""Text to tokens and back, for chat models and base models."""

import re
from collections.abc import Sequence
from dataclasses import replace

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.grading import grader_for
from curricle_datasets.picture import Size
from curricle_datasets.problem import Problem
from curricle_trainers.data import thinking
from curricle_trainers.data.markup import Markup, Messages, load_tokenizer
from curricle_trainers.data.thinking import CLOSE, OPEN, Block
from curricle_trainers.models.tokens import ImageToken, Tokens
from curricle_trainers.models.vision.base import Vision
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.templates import fill

__all__ = ["PromptRenderer", "load_tokenizer", "stop_tokens", "turns"]

FRAME = "\nA point is [x, y] in whole numbers, from [0, 0] at the top left to [{}, {}] at the bottom right."
"""The sentence that tells a model the range of its coordinates on an image."""


def turns(problem: Problem, grader: Grader, prompt: PromptConfig) -> tuple[Messages, str]:
    """Returns a problem's chat messages, and the prefill: the text that opens the model's turn."""
    grader, messages = grader_for(problem, grader), list(problem.messages)
    users = [place for place, (role, _) in enumerate(messages) if role == "user"]
    if messages and not prompt.template:
        prefill = ""
    elif prompt.template and users and problem.completion is not None:  # the reply needs the turns that led to it
        messages[users[-1]] = "user", fill(prompt.template, messages[users[-1]][1], dict(problem.shown))
        prefill = ""
    else:
        template = prompt.template or (prompt.one_shot and grader.one_shot_template) or grader.template
        columns = dict(problem.shown) if prompt.template else {}
        messages, prefill = [("user", fill(template, problem.problem, columns))], grader.prefill
    if prompt.system is not None:
        messages = [("system", prompt.system), *(turn for turn in messages if turn[0] != "system")]
    prefill = next(text for text in (prompt.prefill, problem.prefill, prefill) if text is not None)
    return [{"role": role, "content": content} for role, content in messages], prefill


def earlier_replies(problem: Problem) -> list[Problem]:
    """Returns a problem for each earlier reply of a conversation, with the turns before it as its prompt.

    A greeting that comes before any turn of the user's answers nothing, so it is only context.
    """
    roles = [role for role, _ in problem.messages]
    return [
        replace(problem, messages=problem.messages[:place], prefill=None, completion=text, conversation=False)
        for place, (role, text) in enumerate(problem.messages)
        if problem.conversation and role == "assistant" and "user" in roles[:place]
    ]


def stop_tokens(model: str, revision: str | None, settings: PromptConfig) -> tuple[int, ...]:
    """Returns the tokens that end a response, beginning with the one that SFT teaches."""
    markup = Markup(model, revision, settings)
    return tuple(sorted(markup.stops, key=lambda token: (token != markup.end, token)))


class PromptRenderer(Markup):
    """Turns a task's problems into one model's tokens, and its responses back into text."""

    def __init__(
        self, model: str, revision: str | None, settings: PromptConfig, grader: Grader, corrected: bool = True
    ) -> None:
        """Without `corrected`, it renders as version 1 did, for a folder that began with that."""
        super().__init__(model, revision, settings)
        self._grader, self._corrected = grader, corrected
        bos = self._tokenizer.bos_token_id
        self._bos: Tokens = (bos,) if self._tokenizer("a")["input_ids"][0] == bos else ()

    def image(self, problem: Problem) -> ImageToken | None:
        """Returns the token that carries a problem's image, or None if it has none."""
        return self._require_vision().image_token(problem.image, self._settings.max_pixels) if problem.image else None

    def in_model_coordinates(self, problem: Problem) -> Problem:
        """Returns the problem with its answer's points in the coordinates in which the model answers."""
        frame, reframe = self._frame(problem), grader_for(problem, self._grader).reframe
        return reframe(problem, frame) if frame and reframe else problem

    def turns(self, problem: Problem) -> tuple[Messages, str]:
        """Returns the messages and the prefill, with the frame of any points on an image."""
        if not self._settings.template and (frame := self._frame(problem)):
            problem = replace(problem, problem=problem.problem + FRAME.format(*frame))
        if self._corrects(problem) and problem.messages[1:] and problem.messages[-1][0] == "assistant":
            opened = problem.messages[-1][1] + (problem.prefill or "")
            problem = replace(problem, messages=problem.messages[:-1], prefill=opened)
        return turns(problem, self._grader, self._settings)

    def text(self, problem: Problem) -> str:
        """Returns the whole prompt, in which an image is one placeholder."""
        return self._prompt(problem)[0]

    def prompts(self, problems: Sequence[Problem], source: str) -> list[Tokens]:
        """Returns each problem's prompt as tokens, with one BOS where the model has one.

        Raises InputError for a prompt that fills the model's context. `source` names the data in the message.
        """
        prompts = []
        for problem, tokens in zip(problems, self._encode([self.text(p) for p in problems]), strict=True):
            prompts.append(self._opening(problem, tokens) + tokens)
            if image := self.image(problem):
                prompts[-1] = self._with_image(prompts[-1], image, source, problem)
            if len(prompts[-1]) >= self.context:
                raise self.too_long(source, problem, len(prompts[-1]))
        return prompts

    def opening(self, problem: Problem) -> Tokens:
        """Returns the tokens that `prompts` puts before those of the text: a BOS, or none."""
        return self._opening(problem, self._encode([self.text(problem)])[0])

    def reply(self, problem: Problem) -> str:
        """Returns the text that SFT teaches after a problem's prompt, which leaves the turn with one think block."""
        grader, reply, trace = grader_for(problem, self._grader), problem.completion, problem.trace
        if not self._corrects(problem):
            return grader.sft_target(problem)
        if reply is None:
            if trace and re.search("</?think>|<answer>", trace):
                adds_tags = CLOSE in grader.sft_target(replace(problem, trace="trace"))
                trace = thinking.without_tags(trace) if adds_tags else thinking.as_one_block(trace)
            reply = grader.sft_target(replace(problem, trace=trace))
        prompt, block, begun = self._prompt(problem)
        reply = thinking.continued(reply, prompt, block)
        # A grader that opens the block itself has decided how its own target ends it.
        if block == "open" and (problem.completion is not None or OPEN not in grader.prefill):
            reply = thinking.closed(reply, trace or "")
        # A grader's target is encoded alone, so SentencePiece gives it the space that such a template would.
        leads = not begun and (self.lead.strip() or (problem.completion is not None and not reply[:1].isspace()))
        return self.lead + reply if leads else reply

    def targets(self, problems: Sequence[Problem]) -> list[Tokens]:
        """Returns the tokens that SFT teaches for each problem, ending with the one that ends the model's turn."""
        replies = [self.reply(problem) for problem in problems]
        targets = self._encode(replies)
        for place, (problem, reply) in enumerate(zip(problems, replies, strict=True)):
            if problem.completion is not None:
                targets[place] = self._word_for_word(self.text(problem), reply, targets[place])
        return [(*tokens, self.end) for tokens in targets]

    def decode(self, response: Sequence[int], problem: Problem | None = None) -> str:
        """Returns a response's text without the token that stopped it, and given its problem, as that is graded."""
        # Special tokens stay, since </think> is one in some vocabularies.
        text = self._tokenizer.decode(list(response[:-1] if response[-1] in self.stops else response))
        return self.as_graded(text, problem) if problem else text

    def as_graded(self, completion: str, problem: Problem) -> str:
        """Returns a completion with the think tags that the grader requires and the prompt has already written."""
        grader = grader_for(problem, self._grader)
        whole = not grader.versioned_target and grader.target(grader.example).startswith(OPEN)
        if not (self._corrects(problem) and (whole or thinking.after(grader.prefill, "none") == "open")):
            return completion
        return thinking.restored(completion, self._prompt(problem)[1], whole)

    def too_long(self, source: str, problem: Problem, tokens: int) -> InputError:
        """Returns the error for a problem whose `tokens` do not fit the model's context."""
        limits = "with limits below the context"
        if problem.image:
            remedy = "Leave that level out, or lower prompt.max_pixels"
        elif source.startswith("eval.benchmarks"):
            remedy = "No filter applies to a benchmark, so leave that problem or level out"
        elif source.startswith("dataset.eval"):
            remedy = f"To drop such problems, set dataset.filter.eval to true, and dataset.filter.tokenizer, {limits}"
        else:
            remedy = f"To drop such problems, set dataset.filter.tokenizer, {limits}"
        return InputError(
            f"{source}: a problem of level {problem.difficulty} takes {tokens} tokens, "
            f"and the model's context is {self.context}. {remedy}. It begins {problem.problem[:60]!r}"
        )

    def _corrects(self, problem: Problem) -> bool:
        """Returns whether today's rules apply. They always do to a kind of problem that version 1 did not have."""
        return self._corrected or bool(problem.later_fields)

    def _prompt(self, problem: Problem) -> tuple[str, Block, bool]:
        """Returns the whole prompt, the think block at its end, and whether the model's turn is past its `lead`."""
        messages, prefill = self.turns(problem)
        rendered = problem.rendered and not self._settings.template
        text = messages[-1]["content"] if rendered else self._conversation(problem, messages)
        block = thinking.at_end(text)
        if rendered and re.search(f"{OPEN}[^<]*$", text):
            block = "open"
        elif not (rendered or self._chat) and block == "closed":  # these are the user's last words
            block = "none"
        if self._corrects(problem):
            prefill = thinking.continued(prefill, text, block)
            if prefill and self.lead.strip() and not rendered:
                text += self.lead
        # A template may end on the prefill itself. The data's own is never taken for that.
        whole = text if problem.prefill is None and text.rstrip().endswith(prefill) else text + prefill
        return whole, thinking.after(prefill, block), rendered or bool(prefill) or block != "none"

    def _conversation(self, problem: Problem, messages: Messages) -> str:
        """Returns the messages as one text, up to where the model's turn begins."""
        image_turn, markup = None, ""
        if self._chat:
            messages = self._accepted(messages, strict=self._corrects(problem))
        if problem.image:
            placeholder = self._require_vision().placeholder_text
            # verl's data marks the image's place in its text, where it would be a second placeholder.
            messages = [turn | {"content": turn["content"].replace(placeholder, "")} for turn in messages]
            users = [place for place, turn in enumerate(messages) if turn["role"] == "user"] or [0]
            # Every reply of a conversation is taught, so the first must see the image too.
            image_turn = users[-1] if problem.completion is None else users[0]
            markup = self._require_vision().markup.format(placeholder)
        if self._chat:
            return self._apply(messages, image_turn, add_generation_prompt=True)
        paragraphs = [turn["content"] + "\n\n" for turn in messages]
        if image_turn is not None:
            paragraphs[image_turn] = markup + paragraphs[image_turn]
        return "".join(paragraphs)

    def _word_for_word(self, prompt: str, reply: str, alone: Tokens) -> Tokens:
        """Returns the tokens of the data's own reply, without any stop token that the data has put at its end.

        SentencePiece puts a space before a text that is encoded `alone`, so the reply is encoded after its prompt.
        """
        before, both = self._encode([prompt, prompt + reply])
        tokens = both[len(before) :] if both[: len(before)] == before else alone
        stops = [place for place, token in enumerate(tokens) if token in self.stops]
        for place in stops:
            if not self._tokenizer.decode([token for token in tokens[place:] if token not in self.stops]).strip():
                return tokens[:place]
        return tokens

    def _opening(self, problem: Problem, tokens: Tokens) -> Tokens:
        templated = self._chat and not problem.rendered
        return () if templated or tokens[:1] == self._bos else self._bos

    def _frame(self, problem: Problem) -> Size | None:
        """Returns the width and height in which the model writes points, or None if the answer has none."""
        if not (problem.image and grader_for(problem, self._grader).reframe):
            return None
        seen = self._require_vision().image_token(problem.image, self._settings.max_pixels)
        frames = {"resized": seen.picture.size, "original": problem.image.size, "thousandths": (1000, 1000)}
        return frames[self._settings.coordinates or self._require_vision().coordinates]

    def _require_vision(self) -> Vision:
        if not self._vision:
            raise InputError(
                f"model: {self._model} is given only text here, and these problems have images. "
                "Use a vision-language model, such as Qwen2.5-VL or SmolVLM"
            )
        return self._vision

    def _with_image(self, prompt: Tokens, image: ImageToken, source: str, problem: Problem) -> Tokens:
        vision = self._require_vision()
        expanded = vision.expand(prompt, image) if prompt.count(vision.placeholder) == 1 else ()
        if not expanded or image in (expanded[0], expanded[-1]):
            raise InputError(
                f"{source}: a prompt with an image needs {vision.placeholder_text} once, with text on both sides. "
                f"Check the chat template, and any markup in the problem that begins {problem.problem[:60]!r}"
            )
        return expanded
