"""Text to tokens and back, for chat models and base models."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import Grader
from curricle_datasets.graders.grading import grader_for
from curricle_datasets.picture import Size
from curricle_datasets.problem import Problem
from curricle_trainers.models.tokens import ImageToken, Tokens
from curricle_trainers.models.vision.base import Vision
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.settings import PromptConfig

TEMPLATE_DATE = datetime(2024, 7, 26)
"""The date that chat templates get. Llama's writes today's, which would make a step depend on the day it runs."""
FRAME = "\nA point is [x, y] in whole numbers, from [0, 0] at the top left to [{}, {}] at the bottom right."
"""The sentence that tells a model the range of its coordinates on an image."""


def turns(problem: Problem, grader: Grader, prompt: PromptConfig) -> tuple[list[dict[str, str]], str]:
    """Returns a problem's chat messages, and the prefill: the text that opens the model's turn."""
    grader = grader_for(problem, grader)
    if problem.messages and not prompt.template:
        messages, prefill = list(problem.messages), ""
    else:
        template = prompt.template or (prompt.one_shot and grader.one_shot_template) or grader.template
        messages, prefill = [("user", template.replace("{problem}", problem.problem))], grader.prefill
    if prompt.system is not None:
        messages = [("system", prompt.system), *(turn for turn in messages if turn[0] != "system")]
    prefill = prefill if prompt.prefill is None else prompt.prefill
    return [{"role": role, "content": content} for role, content in messages], prefill


@cache
def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """Returns a model's tokenizer, loaded once for each process."""
    return AutoTokenizer.from_pretrained(name, revision=revision)


@cache
def _limits(name: str, revision: str | None) -> tuple[int, frozenset[int]]:
    """Returns the model's context length, and the tokens that it says end a response."""
    config = AutoConfig.from_pretrained(name, revision=revision).get_text_config()
    try:
        ends = GenerationConfig.from_pretrained(name, revision=revision).eos_token_id
    except OSError:  # the file is optional
        ends = config.eos_token_id
    stops = frozenset(ends if isinstance(ends, list) else [ends]) - {None}
    return getattr(config, "max_position_embeddings", 2**20), stops


def stop_tokens(model: str, revision: str | None, settings: PromptConfig) -> tuple[int, ...]:
    """Returns the tokens that end a response, beginning with the one that SFT teaches."""
    markup = _Markup(model, revision, settings)
    return tuple(sorted(markup.stops, key=lambda token: (token != markup.end, token)))


class _Markup:
    """The part of prompting that depends on the model and not on the task: its chat template and stop tokens.

    Attributes:
        context: The most tokens that the model takes, prompt and response together.
        end: The token that ends the model's turn, which SFT teaches.
        stops: All the tokens that end a response.
    """

    def __init__(self, model: str, revision: str | None, settings: PromptConfig) -> None:
        self._tokenizer, self._settings = load_tokenizer(model, revision), settings
        self._model, self._vision = model, load_vision(model, revision)
        template = (self._vision or self._tokenizer).chat_template
        self._chat = bool(template) if settings.chat is None else settings.chat
        if self._chat and not template:
            raise InputError(f"prompt.chat: {model} has no chat template")
        self.context, stops = _limits(model, revision)
        self.end = self._end_of_turn()
        self.stops = stops | {token for token in (self.end, self._tokenizer.eos_token_id) if token is not None}

    def _encode(self, texts: list[str]) -> list[Tokens]:
        encoded = self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        return [tuple(tokens) for tokens in encoded]

    def _apply(self, messages: list[dict[str, Any]], image_turn: int | None = None, **options: Any) -> str:
        """Returns the messages in the chat template. The one at index `image_turn` begins with an image."""
        if self._vision:  # their templates take each turn as a list of parts
            options["chat_template"] = self._vision.chat_template
            messages = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
            if image_turn is not None:
                messages[image_turn]["content"].insert(0, {"type": "image"})
        options = {"strftime_now": TEMPLATE_DATE.strftime, **self._settings.chat_template_kwargs, **options}
        return self._tokenizer.apply_chat_template(messages, tokenize=False, **options)

    def _end_of_turn(self) -> int:
        """Returns the token that ends the model's turn. For Gemma 2 and Qwen's base models, that is not the EOS."""
        if self._chat:
            chat = self._apply([{"role": "user", "content": "?"}, {"role": "assistant", "content": "@@@"}])
            added = self._tokenizer.added_tokens_decoder
            for token in self._encode([chat.rpartition("@@@")[2]])[0]:
                if token in added and added[token].special:
                    return token
        return self._tokenizer.eos_token_id


class PromptRenderer(_Markup):
    """Turns a task's problems into one model's tokens, and its responses back into text."""

    def __init__(self, model: str, revision: str | None, settings: PromptConfig, grader: Grader) -> None:
        super().__init__(model, revision, settings)
        self._grader = grader
        bos = self._tokenizer.bos_token_id
        self._bos: Tokens = (bos,) if self._tokenizer("a")["input_ids"][0] == bos else ()

    def image(self, problem: Problem) -> ImageToken | None:
        """Returns the token that carries a problem's image, or None if it has none."""
        return self._require_vision().image_token(problem.image, self._settings.max_pixels) if problem.image else None

    def in_model_coordinates(self, problem: Problem) -> Problem:
        """Returns the problem with its answer's points in the coordinates in which the model answers."""
        frame, reframe = self._frame(problem), grader_for(problem, self._grader).reframe
        return reframe(problem, frame) if frame and reframe else problem

    def turns(self, problem: Problem) -> tuple[list[dict[str, str]], str]:
        """Returns the messages and the prefill, with the frame of any points on an image."""
        if not self._settings.template and (frame := self._frame(problem)):
            problem = replace(problem, problem=problem.problem + FRAME.format(*frame))
        return turns(problem, self._grader, self._settings)

    def text(self, problem: Problem) -> str:
        """Returns the whole prompt, in which an image is one placeholder."""
        messages, prefill = self.turns(problem)
        rendered = problem.rendered and not self._settings.template
        image_turn, markup = None, ""
        if problem.image and not rendered:
            placeholder = self._require_vision().placeholder_text
            # verl's data marks the image's place in its text, where it would be a second placeholder.
            messages = [turn | {"content": turn["content"].replace(placeholder, "")} for turn in messages]
            image_turn = max((i for i, turn in enumerate(messages) if turn["role"] == "user"), default=0)
            markup = self._require_vision().markup.format(placeholder)
        if rendered:
            text = messages[-1]["content"]
        elif self._chat:
            text = self._apply(messages, image_turn, add_generation_prompt=True)
        else:
            paragraphs = [turn["content"] + "\n\n" for turn in messages]
            if image_turn is not None:
                paragraphs[image_turn] = markup + paragraphs[image_turn]
            text = "".join(paragraphs)
        # Some templates open the model's turn with <think> themselves.
        return text if text.rstrip().endswith(prefill) else text + prefill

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

    def targets(self, problems: Sequence[Problem]) -> list[Tokens]:
        """Returns the tokens that SFT teaches for each problem, ending with the one that ends the model's turn."""
        texts = [grader_for(problem, self._grader).target(problem) for problem in problems]
        return [(*tokens, self.end) for tokens in self._encode(texts)]

    def decode(self, response: Tokens) -> str:
        """Returns a response's text, without the token that stopped it."""
        # Special tokens stay, since </think> is one in some vocabularies.
        return self._tokenizer.decode(list(response[:-1] if response[-1] in self.stops else response))

    def too_long(self, source: str, problem: Problem, tokens: int) -> InputError:
        """Returns the error for a problem whose `tokens` do not fit the model's context."""
        remedy = "lower prompt.max_pixels" if problem.image else "set dataset.filter"
        return InputError(
            f"{source}: a problem of level {problem.difficulty} takes {tokens} tokens, "
            f"and the model's context is {self.context}. Leave that level out, or {remedy}. "
            f"It begins {problem.problem[:60]!r}"
        )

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
                f"model: {self._model} reads only text, and these problems have images. "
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
