"""An image as part of a prompt's tokens."""

from typing import Any, Self

from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.picture import Picture, Size


class ImageToken(int):
    """Stands at each place of a prompt that its image fills. A prompt has one image at most, and ends with text.

    Its value is negative and names the image. So whatever compares, sorts or hashes prompts tells their images
    apart, and no token that a model samples or a user writes can be mistaken for it.
    """

    picture: Picture
    """At the size that the model sees."""
    grid: Size | None
    """Its tokens' columns and rows, for a model whose positions follow them."""

    def __new__(cls, picture: Picture, grid: Size | None) -> Self:
        token = super().__new__(cls, -1 - derive_seed(picture.key))
        token.picture, token.grid = picture, grid
        return token

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageToken, (self.picture, self.grid)

    @property
    def shift(self) -> int:
        """What it adds to the positions of later tokens: a grid takes as many positions as its longer side."""
        return max(self.grid) - self.grid[0] * self.grid[1] if self.grid else 0


def image_in(tokens: tuple[int, ...]) -> ImageToken | None:
    least = min(tokens, default=0)
    return least if isinstance(least, ImageToken) else None


def with_pixels(prompt: tuple[int, ...]) -> tuple[int, ...]:
    """An equal prompt that holds its image, so that another machine can open it."""
    if not (image := image_in(prompt)):
        return prompt
    held = ImageToken(Picture(image.picture.key, image.picture.size, image.picture.open().copy), image.grid)
    return tuple(held if token == image else token for token in prompt)


Tokens = tuple[int, ...]
