"""A model's sizes, read from its config.json without torch or weights."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from curricle_datasets.core.errors import InputError

ASSUMED_PIXELS = 1920 * 1080
"""The pixels assumed for an image that no budget limits, since planning opens none."""
MAX_TILES = 16
"""The most tiles into which an image is taken to be cut."""
# A config.json may leave out what equals its class's default.
LLAMA = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "num_hidden_layers": 32}
SIGLIP = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224, "patch_size": 32}
QWEN = {"hidden_size": 3584, "intermediate_size": 3420, "depth": 32, "patch_size": 14, "spatial_merge_size": 2}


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
"""The supported vision-language models, by the `model_type` in config.json."""


def unsupported(model_type: str) -> str:
    """Returns the message for a vision-language model that is not in VISION_FAMILIES."""
    return f"{model_type} is not supported. Of vision-language models, Qwen2.5-VL, Idefics3 and SmolVLM are"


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
    projection: int
    """The number of parameters after the last layer."""
    tile: int = 0
    """A tile's side in pixels, if images are cut into tiles."""

    @classmethod
    def of(cls, config: dict[str, Any], text_hidden_size: int) -> Self:
        """Returns the encoder's sizes, given the whole model's config.json and the language model's hidden size."""
        if config["model_type"] == "qwen2_5_vl":
            own = QWEN | config["vision_config"]
            merged = own["spatial_merge_size"] ** 2
            merged_size = merged * own["hidden_size"]
            return cls(
                layers=own["depth"],
                hidden_size=own["hidden_size"],
                intermediate_size=own["intermediate_size"],
                matrices=3,
                patch=own["patch_size"],
                merged=merged,
                patch_values=2 * 3 * own["patch_size"] ** 2,  # an image enters as two frames of RGB
                projection=merged_size * (merged_size + text_hidden_size),
            )
        own = SIGLIP | config["vision_config"]
        merged = config.get("scale_factor", 2) ** 2
        return cls(
            layers=own["num_hidden_layers"],
            hidden_size=own["hidden_size"],
            intermediate_size=own["intermediate_size"],
            matrices=2,
            patch=own["patch_size"],
            merged=merged,
            patch_values=3 * own["patch_size"] ** 2,
            projection=merged * own["hidden_size"] * text_hidden_size,
            tile=own["image_size"],
        )

    @property
    def parameters(self) -> int:
        """The number of parameters, without biases and norms."""
        layer = self.hidden_size * (4 * self.hidden_size + self.matrices * self.intermediate_size)
        embeddings = self.hidden_size * (self.patch_values + (self.tile // self.patch) ** 2)
        return embeddings + self.layers * layer + self.projection

    def adapter(self, rank: int) -> int:
        """Returns the number of parameters in a LoRA of this rank on every matrix of the encoder."""
        sides = 8 * self.hidden_size + self.matrices * (self.hidden_size + self.intermediate_size)
        return rank * (self.layers * sides + 4 * self.merged * self.hidden_size)

    def tokens(self, max_pixels: int | None) -> int:
        """Returns the number of tokens that the largest image within `max_pixels` becomes."""
        pixels = max_pixels or ASSUMED_PIXELS
        if self.tile:
            tiles = min(MAX_TILES, max_pixels // self.tile**2) if max_pixels else MAX_TILES
            pixels = (tiles + 1 if tiles > 1 else 1) * self.tile**2
        return max(1, pixels // (self.merged * self.patch**2))


@dataclass(frozen=True)
class ModelDims:
    """The sizes of a decoder-only language model, from which its memory is estimated."""

    layers: int
    hidden_size: int
    intermediate_size: int
    """The size of the MLP's inner layer."""
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    tied: bool
    """Whether the output head and the input embeddings are one matrix."""
    normalises_heads: bool = False
    """Whether each head's queries and keys pass through a norm, as in Qwen3."""
    tower: VisionDims | None = None
    """The vision encoder, or None for a text model."""

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """Returns the sizes in a config.json, which may use Llama's names for them or GPT-2's."""
        if config.get("vision_config") is not None:
            if config["model_type"] not in VISION_FAMILIES:
                raise InputError(unsupported(config["model_type"]))
            text = LLAMA | (config.get("text_config") or config)
            tied = bool(config.get("tie_word_embeddings") or text.get("tie_word_embeddings"))
            dims = cls.of(text | {"vision_config": None, "tie_word_embeddings": tied})
            return replace(dims, tower=VisionDims.of(config, dims.hidden_size))
        hidden_size = config.get("hidden_size") or config["n_embd"]
        heads = config.get("num_attention_heads") or config["n_head"]
        return cls(
            layers=config.get("num_hidden_layers") or config["n_layer"],
            hidden_size=hidden_size,
            intermediate_size=config.get("intermediate_size") or 4 * hidden_size,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=config.get("head_dim") or hidden_size // heads,
            vocabulary=config["vocab_size"],
            tied=config.get("tie_word_embeddings", True),
            normalises_heads=config.get("model_type", "").startswith(("qwen3", "gemma3", "olmo")),
        )

    @property
    def cache_values(self) -> int:
        """The number of values that one token takes in the KV cache."""
        return 2 * self.layers * self.kv_heads * self.head_dim

    @property
    def embeddings(self) -> int:
        """The number of parameters in the input embeddings and the output head."""
        return self.vocabulary * self.hidden_size * (1 if self.tied else 2)

    @property
    def layer(self) -> int:
        """The number of parameters in a layer: four attention matrices and three of the MLP."""
        return self.hidden_size * (2 * (self.heads + self.kv_heads) * self.head_dim + 3 * self.intermediate_size)

    @property
    def parameters(self) -> int:
        """The number of parameters in the whole model, without biases and norms."""
        return self.embeddings + self.layers * self.layer + (self.tower.parameters if self.tower else 0)

    def adapter(self, rank: int) -> int:
        """Returns the number of parameters in a LoRA of this rank on every matrix of the language model."""
        sides = 7 * self.hidden_size + 2 * (self.heads + self.kv_heads) * self.head_dim + 3 * self.intermediate_size
        return self.layers * rank * sides
