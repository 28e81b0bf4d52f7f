"""Idefics3 and SmolVLM: an image is stretched to whole tiles, and several tiles are followed by a small view of all."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import torch
from torch import Tensor

from curricle_datasets.picture import Size
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.models.vision.base import Vision

BORDER = "<fake_token_around_image>"
MAX_SIDE = 4096
"""The processor's own limit on a side, in pixels."""


class Idefics(Vision):
    """Idefics3's and SmolVLM's handling of images. Every tile becomes the same number of tokens."""

    coordinates = "thousandths"

    @property
    def _tile(self) -> int:
        """A tile's side in pixels."""
        return self._processor.max_image_size["longest_edge"]

    def sizes(self, original: Size, max_pixels: int | None) -> list[Size]:
        """Returns the image's size scaled to the processor's longest edge, and then stretched to whole tiles.

        To fit `max_pixels`, the longer side is shortened a tile at a time, down to one tile.
        """
        tile = self._tile
        long, short = max(original), min(original)
        edge = min(self._processor.size["longest_edge"], MAX_SIDE)
        while True:
            other = int(edge / (long / short))
            other = max(1, other + other % 2)  # the processor makes the shorter side even
            across = ceil(edge / tile) * tile if self._processor.do_image_splitting else tile
            down = max(1, ceil(int(across / (edge / other)) / tile)) * tile
            if across == tile or across * down <= (max_pixels or across * down):
                break
            edge = across - tile
        return [(edge, other), (across, down)] if original[0] >= original[1] else [(other, edge), (down, across)]

    def placeholder_tokens(self, size: Size) -> Tokens:
        columns, rows = (side // self._tile for side in size)
        tower = self._config.vision_config
        tile = self.placeholder_text * ((tower.image_size // tower.patch_size) ** 2 // self._config.scale_factor**2)
        text = f"{BORDER}<global-img>{tile}{BORDER}"
        if columns * rows > 1:
            lines = ("".join(f"{BORDER}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) for r in range(rows))
            text = "\n".join([*lines, "", text])
        return tuple(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def options(self, size: Size) -> dict[str, Any]:
        return {"size": {"longest_edge": max(size)}}

    def _encode(self, model: Any, inputs: list[Any], dtype: torch.dtype) -> Sequence[Tensor]:
        # The tower rounds its patches' places in the pixels' type, so the trainer's must be the engine's.
        tiles = [one["pixel_values"][0].to(model.device, dtype) for one in inputs]
        embeddings = model.connector(model.vision_model(torch.cat(tiles)).last_hidden_state)
        return [part.flatten(0, 1) for part in embeddings.split([len(part) for part in tiles])]
