"""Finds a model's family."""

from functools import cache

from transformers import AutoConfig, AutoTokenizer

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.dimensions import unsupported
from curricle_trainers.models.vision.base import Vision
from curricle_trainers.models.vision.idefics import Idefics
from curricle_trainers.models.vision.qwen import Qwen

FAMILIES: dict[str, tuple[type[Vision], str]] = {
    "qwen2_5_vl": (Qwen, "Qwen2VLImageProcessorPil"),
    "idefics3": (Idefics, "Idefics3ImageProcessorPil"),
    "smolvlm": (Idefics, "SmolVLMImageProcessorPil"),
}
"""By `model_type`, each with its image processor."""


@cache
def load_vision(name: str, revision: str | None) -> Vision | None:
    """None for a text model."""
    config = AutoConfig.from_pretrained(name, revision=revision)
    if getattr(config, "vision_config", None) is None:
        return None
    if config.model_type not in FAMILIES:
        raise InputError(f"model {name}: {unsupported(config.model_type)}")
    family, processor = FAMILIES[config.model_type]
    return family(name, revision, config, AutoTokenizer.from_pretrained(name, revision=revision), processor)
