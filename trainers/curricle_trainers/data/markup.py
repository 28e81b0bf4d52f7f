"""The part of prompting that depends on the model and not on the task: its chat template and stop tokens."""

from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from curricle_datasets.core.errors import InputError
from curricle_trainers.data.thinking import CLOSE, OPEN
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.models.vision.families import load_vision, processor_template
from curricle_trainers.settings import PromptConfig

Messages = list[dict[str, str]]

TEMPLATE_DATE = datetime(2024, 7, 26)
"""The date that chat templates get. Llama's writes today's, which would make a step depend on the day it runs."""
MARK = "@@@"
"""Stands for a turn's text, to find out what a chat template puts around it."""
INSTRUCTIONS = ("system", "developer")
"""The roles whose text may be joined to the user's."""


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


class Markup:
    """One model's way of writing a conversation.

    Attributes:
        context: The most tokens that the model takes, prompt and response together.
        end: The token that ends the model's turn, which SFT teaches.
        stops: All the tokens that end a response.
        lead: What the chat template puts between a prompt and a finished reply, such as gpt-oss's channel.
    """

    def __init__(self, model: str, revision: str | None, settings: PromptConfig) -> None:
        self._tokenizer, self._settings = load_tokenizer(model, revision), settings
        self._model, self._vision = model, load_vision(model, revision)
        self._parts_template = self._vision.chat_template if self._vision else processor_template(model, revision)
        template = self._parts_template or self._tokenizer.chat_template
        self._chat = bool(template) if settings.chat is None else settings.chat
        if self._chat and not template:
            raise InputError(f"prompt.chat: {model} has no chat template")
        self._lost: dict[tuple[str, ...], list[str] | None] = {}
        self.context, stops = _limits(model, revision)
        around: tuple[str, int] = self._around_reply() if self._chat else ("", self._tokenizer.eos_token_id)
        self.lead, self.end = around
        self.stops = stops | {token for token in (self.end, self._tokenizer.eos_token_id) if token is not None}

    def _encode(self, texts: list[str]) -> list[Tokens]:
        encoded = self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        return [tuple(tokens) for tokens in encoded]

    def _apply(self, messages: list[dict[str, Any]], image_turn: int | None = None, **options: Any) -> str:
        """Returns the messages in the chat template. The one at index `image_turn` begins with an image."""
        roles = ", ".join(turn["role"] for turn in messages[:12])
        if self._vision or self._parts_template:  # a processor's template takes each turn as a list of parts
            options["chat_template"] = self._parts_template
            messages = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
            if image_turn is not None:
                messages[image_turn]["content"].insert(0, {"type": "image"})
        options = {"strftime_now": TEMPLATE_DATE.strftime, **self._settings.chat_template_kwargs, **options}
        try:
            return self._tokenizer.apply_chat_template(messages, tokenize=False, **options)
        except TemplateError as error:
            raise InputError(f"model: the chat template of {self._model} refuses the turns {roles}: {error}") from None

    def _accepted(self, messages: Messages, strict: bool) -> Messages:
        """Returns the messages in a form that the chat template takes, joining turns where it needs that.

        With `strict`, a template that leaves a turn out in silence does not take it. Raises InputError if none fits.
        """
        lost = self._left_out(messages)
        if lost is not None and not (lost and strict):
            return messages
        if lost := self._left_out(joined := _joined(messages)):
            raise InputError(
                f"model: the chat template of {self._model} leaves out turns with the role {lost[0]!r:.40}. "
                "Rename that role in the data, or use another model"
            )
        return joined

    def _left_out(self, messages: Messages) -> list[str] | None:
        """Returns the roles among these whose text the chat template does not write, or None if it refuses them."""
        roles = tuple(turn["role"] for turn in messages)
        if roles not in self._lost:
            marked = [{"role": role, "content": f"{MARK}{place}{MARK}"} for place, role in enumerate(roles)]
            try:
                text = self._apply(marked, add_generation_prompt=True)
                self._lost[roles] = [turn["role"] for turn in marked if turn["content"] not in text]
            except InputError:
                self._lost[roles] = None
        return self._lost[roles]

    def _around_reply(self) -> tuple[str, int]:
        """Returns `lead` and `end`. For Gemma 2 and Qwen's base models, the token that ends a turn is not the EOS."""
        asked = [{"role": "user", "content": "?"}]
        before, _, after = self._apply([*asked, {"role": "assistant", "content": MARK}]).rpartition(MARK)
        prompt, added = self._apply(asked, add_generation_prompt=True), self._tokenizer.added_tokens_decoder
        lead = before[len(prompt) :] if before.startswith(prompt) else ""
        ends = (token for token in self._encode([after])[0] if token in added and added[token].special)
        return "" if OPEN in lead or CLOSE in lead else lead, next(ends, self._tokenizer.eos_token_id)


def _joined(messages: Messages) -> Messages:
    """Returns the messages with a system turn as the user's, and with neighbours of one role as one turn."""
    joined: Messages = []
    for turn in messages:
        role = "user" if turn["role"] in INSTRUCTIONS else turn["role"]
        if joined and joined[-1]["role"] == role:
            joined[-1]["content"] = "\n\n".join(filter(None, (joined[-1]["content"], turn["content"])))
        else:
            joined.append({"role": role, "content": turn["content"]})
    return joined
