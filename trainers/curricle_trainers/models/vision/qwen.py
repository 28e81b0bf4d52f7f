"""Qwen2.5-VL: an image keeps its shape, and each square of 28 pixels is a token with a row and a column."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from curricle_datasets.core.errors import InputError
from curricle_datasets.picture import Size
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.models.vision.base import Vision


class Qwen(Vision):
    """Qwen2.5-VL's handling of images. Its positions are M-RoPE's, and its points are pixels of the resized image."""

    coordinates = "resized"
    markup = "<|vision_start|>{}<|vision_end|>"

    @property
    def _side(self) -> int:
        """The side, in pixels, of the square that becomes one token."""
        return self._processor.patch_size * self._processor.merge_size

    def sizes(self, original: Size, max_pixels: int | None) -> list[Size]:
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        least, most = self._processor.size["shortest_edge"], self._processor.size["longest_edge"]
        most = min(most, max_pixels or most)
        try:
            height, width = smart_resize(original[1], original[0], self._side, min(least, most), most)
        except ValueError as error:
            raise InputError(f"the model takes no image of {original[0]} x {original[1]} pixels: {error}") from None
        return [(width, height)]

    def grid(self, size: Size) -> Size:
        return size[0] // self._side, size[1] // self._side

    def placeholder_tokens(self, size: Size) -> Tokens:
        columns, rows = self.grid(size)
        return (self.placeholder,) * (columns * rows)

    def options(self, size: Size) -> dict[str, Any]:
        return {"do_resize": False}

    def _encode(self, model: Any, inputs: list[Any], dtype: torch.dtype) -> Sequence[Tensor]:
        pixels = torch.cat([one["pixel_values"].to(model.device, dtype) for one in inputs])
        grids = torch.cat([one["image_grid_thw"] for one in inputs])
        embeddings = model.visual(pixels, grid_thw=grids.to(model.device)).pooler_output
        return embeddings.split((grids.prod(1) // self._processor.merge_size**2).tolist())
