"""A model's sizes, read from its config.json without torch or weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

from curricle_datasets.core.errors import InputError

ASSUMED_PIXELS = 1920 * 1080
"""Of an image that no budget limits, since planning opens none."""
MOST_TILES = 16
# A config.json may leave out what equals its class's default.
LLAMA = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "num_hidden_layers": 32}
SIGLIP = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224, "patch_size": 32}
QWEN = {"hidden_size": 3584, "intermediate_size": 3420, "depth": 32, "patch_size": 14, "spatial_merge_size": 2}


def unsupported(model_type: str) -> str:
    return f"{model_type} is not supported. Of vision-language models, Qwen2.5-VL, Idefics3 and SmolVLM are"


@dataclass(frozen=True)
class VisionDims:
    """A vision tower, with its projection into the language model."""

    layers: int
    width: int
    inner: int
    matrices: int
    """Of a layer's MLP."""
    patch: int
    """A patch's side in pixels."""
    merged: int
    """Patches that become one token."""
    patch_values: int
    """Numbers in a patch, as the tower takes it."""
    projection: int
    """Parameters after the last layer."""
    tile: int = 0
    """A tile's side in pixels, if images are cut into tiles."""

    @classmethod
    def of(cls, config: dict[str, Any], out: int) -> Self:
        """`out` is the language model's width."""
        if config["model_type"] == "qwen2_5_vl":
            own = QWEN | config["vision_config"]
            width, patch, merged = own["hidden_size"], own["patch_size"], own["spatial_merge_size"] ** 2
            projection = merged * width * (merged * width + out)
            return cls(own["depth"], width, own["intermediate_size"], 3, patch, merged, 6 * patch**2, projection)
        own = SIGLIP | config["vision_config"]
        width, patch, merged = own["hidden_size"], own["patch_size"], config.get("scale_factor", 2) ** 2
        layers, inner, tile = own["num_hidden_layers"], own["intermediate_size"], own["image_size"]
        return cls(layers, width, inner, 2, patch, merged, 3 * patch**2, merged * width * out, tile)

    @property
    def parameters(self) -> int:
        layer = self.width * (4 * self.width + self.matrices * self.inner)
        return self.width * (self.patch_values + (self.tile // self.patch) ** 2) + self.layers * layer + self.projection

    def adapter(self, rank: int) -> int:
        sides = 8 * self.width + self.matrices * (self.width + self.inner)
        return rank * (self.layers * sides + 4 * self.merged * self.width)

    def tokens(self, max_pixels: int | None) -> int:
        """Of the largest image."""
        pixels = max_pixels or ASSUMED_PIXELS
        if self.tile:
            tiles = min(MOST_TILES, max_pixels // self.tile**2) if max_pixels else MOST_TILES
            pixels = (tiles + 1 if tiles > 1 else 1) * self.tile**2
        return max(1, pixels // (self.merged * self.patch**2))


@dataclass(frozen=True)
class ModelDims:
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    tied: bool
    normalises_heads: bool = False
    tower: VisionDims | None = None

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """Takes Llama's names for the sizes, or GPT-2's."""
        if config.get("vision_config") is not None:
            if config["model_type"] not in ("qwen2_5_vl", "idefics3", "smolvlm"):
                raise InputError(unsupported(config["model_type"]))
            text = LLAMA | (config.get("text_config") or config)
            tied = bool(config.get("tie_word_embeddings") or text.get("tie_word_embeddings"))
            shape = cls.of(text | {"vision_config": None, "tie_word_embeddings": tied})
            return replace(shape, tower=VisionDims.of(config, shape.width))
        width = config.get("hidden_size") or config["n_embd"]
        heads = config.get("num_attention_heads") or config["n_head"]
        return cls(
            layers=config.get("num_hidden_layers") or config["n_layer"],
            width=width,
            inner=config.get("intermediate_size") or 4 * width,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_width=config.get("head_dim") or width // heads,
            vocabulary=config["vocab_size"],
            tied=config.get("tie_word_embeddings", True),
            normalises_heads=config.get("model_type", "").startswith(("qwen3", "gemma3", "olmo")),
        )

    @property
    def cache_values(self) -> int:
        """Numbers in the KV cache for one token."""
        return 2 * self.layers * self.kv_heads * self.head_width

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.width * (1 if self.tied else 2)

    @property
    def layer(self) -> int:
        """Parameters of a layer: four attention matrices and three of the MLP."""
        return self.width * (2 * (self.heads + self.kv_heads) * self.head_width + 3 * self.inner)

    @property
    def parameters(self) -> int:
        return self.embeddings + self.layers * self.layer + (self.tower.parameters if self.tower else 0)

    def adapter(self, rank: int) -> int:
        """Parameters of a LoRA on every matrix of the language model."""
        sides = 7 * self.width + 2 * (self.heads + self.kv_heads) * self.head_width + 3 * self.inner
        return self.layers * rank * sides
