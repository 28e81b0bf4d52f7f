"""The model card of a saved trial: a README.md with the hub's front matter."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import yaml

from curricle.folder.pins import Pin
from curricle.planning.trial import Trial
from curricle.redaction import SECRET, redact
from curricle.results.measures import evaluations, split
from curricle_trainers.storage.measures import HELD_OUT_LOSS
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.templates import placeholders

if TYPE_CHECKING:
    from curricle_trainers.data.card_prompt import Wording

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
OPERATIONAL = ("checkpoint", "resources")
"""Sections of settings that say nothing about the model."""

LOAD_MERGED = """\
from transformers import {kind}, AutoTokenizer

model = {kind}.from_pretrained(path)
"""
LOAD_ADAPTER = """\
from peft import PeftConfig, PeftModel
from transformers import {kind}, AutoTokenizer, GenerationConfig

config = PeftConfig.from_pretrained(path)
base = {kind}.from_pretrained(config.base_model_name_or_path, revision=config.revision, dtype={dtype!r})
base.generation_config = GenerationConfig.from_pretrained(path)  # or it would stop as the base model does
model = PeftModel.from_pretrained(base, path)
"""
GENERATE = """\
tokenizer = AutoTokenizer.from_pretrained(path)
prompt = {text!r}
tokens = {opening}tokenizer.encode(prompt.replace("{{problem}}", problem), add_special_tokens=False)
inputs = tokenizer.pad({{"input_ids": [tokens]}}, padding=False, return_tensors="pt")
completion = model.generate(**inputs)[0, len(tokens) :]
print(tokenizer.decode(completion))
"""


@dataclass(frozen=True)
class Card:
    """What is known of a saved model. Users' text appears only in code spans and blocks, so it is never markup."""

    trial: Trial
    step: int
    pin: Pin
    store: Store
    adapter: bool
    sees: bool
    """Whether it is a vision-language model."""
    wording: "Wording | None"
    stops: dict[int, str]
    """Each stop token's text, by id."""

    def text(self) -> str:
        """Returns the card as Markdown."""
        parts = [self._front_matter(), *self._origin(), *self._prompt(), *self._decoding(), *self._results()]
        settings = {key: _shareable(value) for key, value in self.trial.config.items() if key not in OPERATIONAL}
        dumped = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
        note = "Settings that had no effect are at their defaults, and absolute paths are cut to their last part."
        return "\n\n".join([*parts, "## Settings", note, _block(dumped.rstrip(), "yaml")]) + "\n"

    @property
    def _local(self) -> bool:
        return self.pin.revision.startswith("sha256:")

    def _front_matter(self) -> str:
        fields: dict[str, Any] = {
            "library_name": "peft" if self.adapter else "transformers",
            "pipeline_tag": "image-text-to-text" if self.sees else "text-generation",
            "tags": ["curricle", self.trial.config["algorithm"]["name"]],
        }
        if not self._local:  # the hub refuses a base model that is not one of its ids
            fields |= {"base_model": self.pin.model, "base_model_relation": "adapter" if self.adapter else "finetune"}
        return f"---\n{yaml.safe_dump(fields)}---"

    def _origin(self) -> list[str]:
        trial, config = self.trial, self.trial.config
        weights = "A LoRA adapter" if self.adapter else "A whole model" if self.step else "The base model, untrained"
        rows = [
            ["Weights", weights],
            ["Base model", _span(_shareable(self.pin.model)) + (", a local folder" if self._local else "")],
            ["Hash of its files" if self._local else "Revision", _span(self.pin.revision)],
            ["Algorithm", _span(config["algorithm"]["name"]) + (", after SFT" if trial.warm_history else "")],
            ["Task", _span(config["dataset"]["name"])],
            ["Step", f"{self.step} of {trial.steps}"],
            ["Engine and precision", f"{self.pin.engine}, {self.pin.precision}"],
        ]
        return [f"# Curricle trial {trial.id}", _table(["Trial", _span(_shareable(trial.name))], rows)]

    def _prompt(self) -> list[str]:
        wording = self.wording
        if wording is None:
            return [
                "## Prompt",
                "The whole prompt is not known. No checkpoint records it, and making it again needs a plugin, "
                "data or a version of the task that was not at hand. The task's grader has the template and the "
                "prefill, unless `prompt` in the settings below replaces them.",
            ]
        parts = ["## Prompt", "`{problem}` stands for the problem."]
        if columns := placeholders(self.trial.config["prompt"]["template"]):
            parts.append(f"Where the data had such a column, its text replaced: {_span(' '.join(columns))}.")
        if wording.varies:
            parts.append("The wording differed between problems. This is that of the first.")
        for message in wording.messages:
            parts += [f"The {_span(message['role'])} message:", _block(message["content"])]
        if wording.prefill:
            parts += ["The prefill, which opens the model's turn:", _block(wording.prefill)]
        if wording.has_image:
            return [
                *parts,
                "Give `AutoProcessor` the image and this text, which has the image's place in it. "
                "Evaluation first fitted each image to `eval.max_pixels`, or else to `prompt.max_pixels`, where set.",
                _block(wording.text),
            ]
        kind = "AutoModelForImageTextToText" if self.sees else "AutoModelForCausalLM"
        code = (LOAD_ADAPTER if self.adapter else LOAD_MERGED).format(kind=kind, dtype=self.pin.precision)
        code += GENERATE.format(text=wording.text, opening=f"{wording.opening} + " if wording.opening else "")
        lead = "With `path` set to this folder and `problem` to a problem's text, this asks as the trial did:"
        return [*parts, "## Use", lead, _block(code.rstrip(), "python")]

    def _decoding(self) -> list[str]:
        own = self.trial.config["eval"]
        temperature = own["temperature"]
        sampling = f"temperature={temperature}" + (f", top_p={own['top_p']}" if temperature else "")
        limit = own["max_tokens"] or self.trial.config["rollout"]["max_tokens"]
        stops = ", ".join(f"{_span(text)} ({token})" for token, text in self.stops.items())
        return [
            "## Decoding",
            f"A response ends at any of these tokens: {stops}.",
            f"`generation_config.json` has them, with the evaluation's {'sampling' if temperature else 'greedy'} "
            f"decoding and its limit of {limit} new tokens. The same in vLLM:",
            _block(f"SamplingParams({sampling}, max_tokens={limit}, stop_token_ids={list(self.stops)})", "python"),
        ]

    def _results(self) -> list[str]:
        rows = [
            [
                _span(eval_set.name),
                str(level["difficulty"]),
                split(self.trial, eval_set, level["difficulty"]),
                str(level["n"]),
                str(summary["samples"]),
                f"{level['accuracy']:.1%}" if eval_set.graded else f"held-out loss {level[HELD_OUT_LOSS]:.3f}",
                f"{level['truncated_rate']:.1%}" if eval_set.graded else "-",
            ]
            for _, eval_set, summary in evaluations(self.store, self.trial, [self.step])
            for level in summary["levels"]
        ]
        if not rows:
            return ["## Results", f"These weights, of step {self.step}, have not been evaluated."]
        header = ["Set", "Level", "Split", "Problems", "Samples of each", "Accuracy", "Truncated"]
        if not all(own.graded for own in self.trial.eval_sets):
            header[5] = "Result"
        note = f"These are of one seed, at step {self.step}. A benchmark may have its own prompt and decoding."
        return ["## Results", note, _table(header, rows)]


def _shareable(value: Any, is_option: bool = False) -> Any:
    """Returns settings without credentials or the folders of absolute paths. A task's options can hold anything."""
    if isinstance(value, dict):
        shown = {key: _shareable(own, is_option or key == "options") for key, own in value.items()}
        hidden = [key for key, own in value.items() if is_option and isinstance(own, str) and SECRET.search(str(key))]
        return shown | dict.fromkeys(hidden, "...")
    if isinstance(value, list | tuple):
        return [_shareable(own, is_option) for own in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"~?(/[^/\n]+){2,}/?", value):
        return PurePath(value).name
    return re.sub(r"(?<==)~?(?:/[^/\s]+)+/(?=[^/\s])", "", redact(value))  # as in a trial's name: model=/a/b


def _visible(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{_visible(text)}\n{fence}"


def _span(text: str) -> str:
    text = _visible(text).replace("\n", "\\n")
    fence, space = _fence(text, 1), " " if "`" in text or not text else ""
    return f"{fence}{space}{text}{space}{fence}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [[cell.replace("|", "\\|") for cell in row] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
