"""What the families share. Each uses transformers' Pillow image processor, so none needs torchvision."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.picture import Picture, Size
from curricle_trainers.models.tokens import ImageToken, Tokens, image_in
from curricle_trainers.settings import Coordinates

if TYPE_CHECKING:
    from PIL.Image import Image


class Vision(ABC):
    """How one vision-language model takes images: their size, their tokens in a prompt, and their embeddings.

    An image goes through three steps, of which only the last reads pixels:

    1. `image_token` chooses the size at which the model sees it.
    2. `expand` replaces the one placeholder that the chat template wrote with a token for each of its embeddings.
    3. `encode` runs the vision encoder, whose output takes the place of those tokens in the forward pass.
    """

    coordinates: Coordinates
    """The frame in which the family writes points on an image."""
    markup = "{}"
    """The text around the placeholder, `{}`, where there is no chat template."""

    def __init__(self, name: str, revision: str | None, config: Any, tokenizer: Any, processor: str) -> None:
        self._name, self._revision, self._config, self._tokenizer = name, revision, config, tokenizer
        try:
            self._processor = getattr(transformers, processor).from_pretrained(name, revision=revision)
        except OSError:
            raise InputError(f"model: {name} takes images, and has no preprocessor_config.json to say how") from None
        saved, _ = transformers.ProcessorMixin.get_processor_dict(name, revision=revision)
        self.chat_template: str | None = saved.get("chat_template") or tokenizer.chat_template
        """The processor's template, since the tokenizer's own may know nothing of images."""
        self.placeholder: int = config.image_token_id
        self.placeholder_text: str = tokenizer.convert_ids_to_tokens(self.placeholder)

    @abstractmethod
    def sizes(self, original: Size, max_pixels: int | None) -> list[Size]:
        """Returns the sizes to which the family's processor would resize an image, in turn. The model sees the last."""

    @abstractmethod
    def placeholder_tokens(self, size: Size) -> Tokens:
        """Returns the tokens that replace the placeholder, for an image resized to `size`.

        They are a placeholder for each embedding, with any markup of the family's between them.
        """

    @abstractmethod
    def options(self, size: Size) -> dict[str, Any]:
        """Returns the arguments with which the processor leaves an image that is already resized as it is."""

    @abstractmethod
    def _encode(self, model: Any, inputs: list[Any], dtype: torch.dtype) -> Sequence[Tensor]:
        """Returns each image's embeddings, [its tokens, hidden_size], from one pass over the outputs of `process`."""

    def grid(self, size: Size) -> Size | None:
        """Returns the columns and rows of a resized image's tokens, or None if positions do not follow them."""
        return None

    def image_token(self, picture: Picture, max_pixels: int | None) -> ImageToken:
        """Returns the token that carries a picture, resized to at most about `max_pixels`. It reads no pixels."""
        sizes = self.sizes(picture.size, max_pixels)
        source = partial(_resized, picture, sizes, int(self._processor.resample))
        return ImageToken(Picture(digest(picture.key, sizes), sizes[-1], source), self.grid(sizes[-1]))

    def expand(self, prompt: Tokens, image: ImageToken) -> Tokens:
        """Returns the prompt with the image's tokens in the place of its placeholder."""
        at = prompt.index(self.placeholder)
        expansion = (
            image if token == self.placeholder else token for token in self.placeholder_tokens(image.picture.size)
        )
        return (*prompt[:at], *expansion, *prompt[at + 1 :])

    def collapse(self, prompt: Tokens) -> Tokens:
        """Returns the prompt as it was before `expand`."""
        if not (image := image_in(prompt)):
            return prompt
        expansion = self.placeholder_tokens(image.picture.size)
        at = prompt.index(image) - expansion.index(self.placeholder)
        return (*prompt[:at], self.placeholder, *prompt[at + len(expansion) :])

    def plain(self, prompt: Tokens) -> list[int]:
        """Returns an expanded prompt as transformers and vLLM write it, with a placeholder for each ImageToken."""
        return [self.placeholder if token < 0 else token for token in prompt]

    def process(self, image: ImageToken) -> Any:
        """Returns the image processor's tensors for one image."""
        return self._processor([image.picture.open()], return_tensors="pt", **self.options(image.picture.size))

    def encode(self, model: Any, images: Sequence[ImageToken], dtype: torch.dtype) -> dict[ImageToken, Tensor]:
        """Returns the embeddings of each distinct image, [its tokens, hidden_size]."""
        distinct = list(dict.fromkeys(images))
        found = self._encode(model.base_model, [self.process(image) for image in distinct], dtype) if distinct else ()
        return dict(zip(distinct, found, strict=True))


def _resized(picture: Picture, sizes: list[Size], resample: int) -> "Image":
    image = picture.open()
    for size in sizes:
        image = image.resize(size, resample)
    return image
