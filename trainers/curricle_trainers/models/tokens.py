"""Sequences of tokens, and the token by which a prompt carries its image."""

from typing import Any, Self

from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.picture import Picture, Size

Tokens = tuple[int, ...]
"""A sequence of token ids. In a prompt, some may be an ImageToken."""


class ImageToken(int):
    """A token id that carries an image. It is repeated at each place of a prompt that the image's embeddings fill.

    Its value is negative and names the image. So whatever compares, sorts or hashes prompts tells their images apart,
    and no token that a model samples or a user writes can be mistaken for it. A prompt has one image at most, and ends
    with text.
    """

    picture: Picture
    """The image, at the size that the model sees."""
    grid: Size | None
    """The columns and rows of its tokens, for a model whose positions follow them (Qwen's M-RoPE)."""

    def __new__(cls, picture: Picture, grid: Size | None) -> Self:
        token = super().__new__(cls, -1 - derive_seed(picture.key))
        token.picture, token.grid = picture, grid
        return token

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageToken, (self.picture, self.grid)

    @property
    def shift(self) -> int:
        """The offset, 0 or less, that the image adds to the positions of later tokens.

        A grid of 4 x 3 is 12 tokens, but takes only as many positions as its longer side, so its shift is -8.
        """
        return max(self.grid) - self.grid[0] * self.grid[1] if self.grid else 0


def image_in(tokens: Tokens) -> ImageToken | None:
    """Returns the image among some tokens, or None."""
    smallest = min(tokens, default=0)
    return smallest if isinstance(smallest, ImageToken) else None


def with_pixels(prompt: Tokens) -> Tokens:
    """Returns an equal prompt that holds its image's pixels, so that another machine can open it."""
    if not (image := image_in(prompt)):
        return prompt
    held = ImageToken(Picture(image.picture.key, image.picture.size, image.picture.open().copy), image.grid)
    return tuple(held if token == image else token for token in prompt)
