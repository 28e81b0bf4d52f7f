"""A model's sizes, as plain numbers that planning can use without torch. sizes.py finds them."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

ALL_LINEAR = "all-linear"
"""The default LoRA target: every linear layer but the head."""
ASSUMED_PIXELS = 1920 * 1080
"""The pixels assumed for an image that no budget limits, since planning opens none."""
FUSED_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""The language models that have fused blocks on CPUs."""
MAX_TILES = 16
"""The most tiles into which an image is taken to be cut."""


class VisionFamily(NamedTuple):
    """A supported kind of vision-language model. It names its classes, so that planning imports none of them."""

    vision: str
    """Its subclass of Vision, as `module:class` within models/vision/."""
    processor: str
    """Its image processor's class in transformers."""


VISION_FAMILIES = {
    "qwen2_5_vl": VisionFamily("qwen:Qwen", "Qwen2VLImageProcessorPil"),
    "idefics3": VisionFamily("idefics:Idefics", "Idefics3ImageProcessorPil"),
    "smolvlm": VisionFamily("idefics:Idefics", "SmolVLMImageProcessorPil"),
}
"""The vision-language models that can be given images, by the `model_type` in config.json."""


def has_vision_encoder(config: dict[str, Any]) -> bool:
    """Returns whether a config.json is that of a multimodal checkpoint, whether or not it can be given images."""
    return config.get("vision_config") is not None


def selects(target: str, layer: str) -> bool:
    """Returns whether a LoRA target names a layer: as in peft, whether the layer's full name ends with it."""
    return f".{layer}".endswith(f".{target}")


@dataclass(frozen=True)
class VisionDims:
    """The sizes of a vision encoder (the tower), with its projection into the language model."""

    layers: int
    hidden_size: int
    intermediate_size: int
    matrices: int
    """The number of matrices in a layer's MLP: 3 if it is gated, else 2."""
    patch: int
    """A patch's side in pixels."""
    merged: int
    """The number of patches that become one token."""
    patch_values: int
    """The number of values in a patch, as the encoder takes it."""
    tile: int = 0
    """A tile's side in pixels, if images are cut into tiles."""

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """Returns the encoder's sizes, given the whole model's config with every default filled in."""
        own = config["vision_config"]
        if config["model_type"] == "qwen2_5_vl":
            return cls(
                layers=own["depth"],
                hidden_size=own["hidden_size"],
                intermediate_size=own["intermediate_size"],
                matrices=3,
                patch=own["patch_size"],
                merged=own["spatial_merge_size"] ** 2,
                patch_values=2 * 3 * own["patch_size"] ** 2,  # an image enters as two frames of RGB
            )
        return cls(
            layers=own["num_hidden_layers"],
            hidden_size=own["hidden_size"],
            intermediate_size=own["intermediate_size"],
            matrices=2,
            patch=own["patch_size"],
            merged=config["scale_factor"] ** 2,
            patch_values=3 * own["patch_size"] ** 2,
            tile=own["image_size"],
        )

    def tokens(self, max_pixels: int | None) -> int:
        """Returns the number of tokens that the largest image within `max_pixels` becomes."""
        pixels = max_pixels or ASSUMED_PIXELS
        if self.tile:
            tiles = min(MAX_TILES, max_pixels // self.tile**2) if max_pixels else MAX_TILES
            pixels = (tiles + 1 if tiles > 1 else 1) * self.tile**2
        return max(1, pixels // (self.merged * self.patch**2))


class Adaptable(NamedTuple):
    """A layer that can take a LoRA adapter."""

    name: str
    sides: int
    """The inputs plus the outputs of each of its matrices, which is the size of an adapter of rank 1."""
    linear: bool
    """Whether `all-linear` selects it."""
    in_tower: bool


@dataclass(frozen=True)
class ModelDims:
    """The sizes of a causal language model, from which its memory is estimated."""

    parameters: int
    """The number of parameters in the whole model."""
    encoder_parameters: int
    """The number of those in a multimodal model's encoders."""
    embeddings: int
    """The number of those in the input embeddings and the output head."""
    layer: int
    """The number of those in the largest layer."""
    adaptable: tuple[Adaptable, ...]
    layers: int
    hidden_size: int
    intermediate_size: int
    """The size of the MLP's inner layer. In a mixture, it is the sum over the experts that one token passes."""
    heads: int
    kv_heads: int
    head_dim: int
    cache_values: int
    """The number of values that one token takes in the KV cache."""
    vocabulary: int
    norms: int
    """The number of norms over the hidden state in a layer: 2 in most, and 4 in Gemma's."""
    normalises_heads: bool
    """Whether each head's queries and keys pass through a norm, as in Qwen3."""
    tower: VisionDims | None
    """The vision encoder, or None for a model that is given only text."""
    fuses: bool
    """Whether its language model is of `FUSED_FAMILIES`."""

    def adapter(self, rank: int, targets: tuple[str, ...], trains_vision: bool) -> int:
        """Returns the number of parameters in a LoRA adapter of this rank on these targets."""
        return rank * _sides(self.adaptable, targets or (ALL_LINEAR,), trains_vision)


@cache
def _sides(layers: tuple[Adaptable, ...], targets: tuple[str, ...], trains_vision: bool) -> int:
    return sum(
        layer.sides
        for layer in layers
        if (trains_vision or not layer.in_tower)
        and any(layer.linear if target.lower() == ALL_LINEAR else selects(target, layer.name) for target in targets)
    )
