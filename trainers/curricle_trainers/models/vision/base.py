"""What the families share. Each uses transformers' Pillow image processor, so none needs torchvision."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Image
from torch import Tensor
from transformers.utils import cached_file

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.picture import Picture, Size
from curricle_trainers.models.tokens import ImageToken, Tokens, image_in
from curricle_trainers.settings import Coordinates

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


class Vision(ABC):
    tower: tuple[str, ...]
    """The modules that turn pixels into embeddings."""
    coordinates: Coordinates
    """The frame in which the family gives points."""
    markup = "{}"
    """What surrounds the placeholder where there is no chat template."""

    def __init__(self, name: str, revision: str | None, config: Any, tokenizer: Any, processor: str) -> None:
        self._name, self._revision, self._config, self._tokenizer = name, revision, config, tokenizer
        try:
            self._processor = getattr(transformers, processor).from_pretrained(name, revision=revision)
        except OSError:
            raise InputError(f"model: {name} takes images, and has no preprocessor_config.json to say how") from None
        saved, _ = transformers.ProcessorMixin.get_processor_dict(name, revision=revision)
        self.chat_template: str | None = saved.get("chat_template") or tokenizer.chat_template
        """The processor's, since the tokenizer's own may know nothing of images."""
        self.placeholder: int = config.image_token_id
        self.placeholder_text: str = tokenizer.convert_ids_to_tokens(self.placeholder)

    @abstractmethod
    def sizes(self, original: Size, max_pixels: int | None) -> list[Size]:
        """Each size that the family's processor would give an image in turn."""

    @abstractmethod
    def placeholder_tokens(self, size: Size) -> Tokens:
        """What the placeholder becomes for a resized image."""

    @abstractmethod
    def options(self, size: Size) -> dict[str, Any]:
        """Those with which the processor leaves a resized image at its size."""

    @abstractmethod
    def _encode(self, model: Any, inputs: list[Any], dtype: torch.dtype) -> Sequence[Tensor]:
        """The processor's output for each image -> [its tokens, width] each, in one pass through the tower."""

    def grid(self, size: Size) -> Size | None:
        return None

    def image_token(self, picture: Picture, max_pixels: int | None) -> ImageToken:
        """Reads no pixels."""
        sizes = self.sizes(picture.size, max_pixels)
        source = partial(_resized, picture, sizes, int(self._processor.resample))
        return ImageToken(Picture(digest(picture.key, sizes), sizes[-1], source), self.grid(sizes[-1]))

    def expand(self, prompt: Tokens, image: ImageToken) -> Tokens:
        """Puts an image in the place of the prompt's placeholder."""
        at = prompt.index(self.placeholder)
        spelled = (
            image if token == self.placeholder else token for token in self.placeholder_tokens(image.picture.size)
        )
        return (*prompt[:at], *spelled, *prompt[at + 1 :])

    def collapse(self, prompt: Tokens) -> Tokens:
        """Undoes `expand`."""
        if not (image := image_in(prompt)):
            return prompt
        spelled = self.placeholder_tokens(image.picture.size)
        at = prompt.index(image) - spelled.index(self.placeholder)
        return (*prompt[:at], self.placeholder, *prompt[at + len(spelled) :])

    def plain(self, prompt: Tokens) -> list[int]:
        """As transformers and vLLM write it."""
        return [self.placeholder if token < 0 else token for token in prompt]

    def process(self, image: ImageToken) -> Any:
        return self._processor([image.picture.open()], return_tensors="pt", **self.options(image.picture.size))

    def encode(self, model: Any, images: Sequence[ImageToken], dtype: torch.dtype) -> dict[ImageToken, Tensor]:
        """Each distinct image's embeddings."""
        distinct = list(dict.fromkeys(images))
        found = self._encode(model.base_model, [self.process(image) for image in distinct], dtype) if distinct else ()
        return dict(zip(distinct, found, strict=True))

    def save(self, folder: Path) -> None:
        """Adds what AutoProcessor needs to a folder that has the tokenizer."""
        for file in PROCESSOR_FILES:
            options = {"revision": self._revision, "_raise_exceptions_for_missing_entries": False}
            if found := cached_file(self._name, file, **options):
                shutil.copyfile(found, folder / file)
        if self.chat_template:
            (folder / "chat_template.jinja").write_text(self.chat_template, encoding="utf-8")


def _resized(picture: Picture, sizes: list[Size], resample: int) -> Image:
    image = picture.open()
    for size in sizes:
        image = image.resize(size, resample)
    return image
