"""Finds a model's family. A new one is a subclass of Vision, and an entry in `dimensions.VISION_FAMILIES`."""

from functools import cache
from pkgutil import resolve_name

from transformers import AutoConfig, AutoTokenizer

from curricle_datasets.core.errors import InputError
from curricle_trainers.models.dimensions import VISION_FAMILIES, unsupported
from curricle_trainers.models.vision.base import Vision


@cache
def load_vision(name: str, revision: str | None) -> Vision | None:
    """Returns the Vision of a model, or None for a text model. Raises InputError for an unsupported family."""
    config = AutoConfig.from_pretrained(name, revision=revision)
    if getattr(config, "vision_config", None) is None:
        return None
    if config.model_type not in VISION_FAMILIES:
        raise InputError(f"model {name}: {unsupported(config.model_type)}")
    family = VISION_FAMILIES[config.model_type]
    kind: type[Vision] = resolve_name(f"{__package__}.{family.vision}")
    return kind(name, revision, config, AutoTokenizer.from_pretrained(name, revision=revision), family.processor)
