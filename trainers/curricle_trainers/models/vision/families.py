"""Finds a model's family. A new one is a subclass of Vision, and an entry in `dimensions.VISION_FAMILIES`."""

from functools import cache
from pkgutil import resolve_name

from transformers import AutoConfig, AutoTokenizer, ProcessorMixin

from curricle_trainers.models.dimensions import VISION_FAMILIES, has_vision_encoder
from curricle_trainers.models.vision.base import Vision


@cache
def processor_template(name: str, revision: str | None) -> str | None:
    """Returns the chat template of a multimodal checkpoint's processor, which takes each turn as a list of parts.

    Its tokenizer's own may be missing, or know nothing of images. A text model has none.
    """
    config = AutoConfig.from_pretrained(name, revision=revision)
    if not has_vision_encoder(config.to_dict()):
        return None
    return ProcessorMixin.get_processor_dict(name, revision=revision)[0].get("chat_template")


@cache
def load_vision(name: str, revision: str | None) -> Vision | None:
    """Returns the Vision of a model, or None if it is given only text, as are multimodal models of other families."""
    config = AutoConfig.from_pretrained(name, revision=revision)
    if config.model_type not in VISION_FAMILIES:
        return None
    family = VISION_FAMILIES[config.model_type]
    kind: type[Vision] = resolve_name(f"{__package__}.{family.vision}")
    return kind(name, revision, config, AutoTokenizer.from_pretrained(name, revision=revision), family.processor)
