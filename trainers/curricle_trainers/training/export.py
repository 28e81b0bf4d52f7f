"""Writes a trial's weights as a Hugging Face folder that decodes as the trial's evaluation did."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from transformers import GenerationConfig
from transformers.utils import cached_file

from curricle_trainers.data.prompts import load_tokenizer, stop_tokens
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.vision.families import processor_template
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import PromptConfig

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


@dataclass(frozen=True)
class Decoding:
    """The settings with which a trial's evaluation generates."""

    prompt: PromptConfig = field(default_factory=PromptConfig)
    max_tokens: int | None = None
    temperature: float = 0.0
    top_p: float = 1.0


def generation_config(runtime: Runtime, decoding: Decoding) -> GenerationConfig:
    """Returns the evaluation's own decoding. It keeps none of the published defaults, since the engines ignore them."""
    tokenizer = load_tokenizer(runtime.model, runtime.revision)
    stops = list(stop_tokens(runtime.model, runtime.revision, decoding.prompt))
    # Unless told otherwise, transformers samples from only the 50 likeliest tokens.
    sampling = {"temperature": decoding.temperature, "top_p": decoding.top_p, "top_k": 0}
    return GenerationConfig(
        do_sample=bool(decoding.temperature),
        **(sampling if decoding.temperature else {}),
        repetition_penalty=1.0,
        max_new_tokens=decoding.max_tokens,
        bos_token_id=tokenizer.bos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=stops or None,
    )


def write_merged(model: CausalLM, generation: GenerationConfig, out: Path) -> None:
    """Writes a whole model, with the stop tokens of `generation` in its config.json too."""
    stops = generation.eos_token_id
    for config in (model.config, model.config.get_text_config()):
        if stops and hasattr(config, "eos_token_id"):
            config.eos_token_id = stops if len(stops) > 1 else stops[0]
        if hasattr(config, "task_specific_params"):  # GPT-2's would make `pipeline` sample
            del config.task_specific_params
    model.generation_config = generation
    model.save_pretrained(out)


def write_processors(runtime: Runtime, out: Path) -> None:
    """Writes the tokenizer and any image processor as published: a chat template may depend on the EOS token."""
    name, revision = runtime.model, runtime.revision
    load_tokenizer(name, revision).save_pretrained(out)
    for file in PROCESSOR_FILES:
        if found := cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False):
            shutil.copyfile(found, out / file)
    if template := processor_template(name, revision):
        (out / "chat_template.jinja").write_text(template, encoding="utf-8")
