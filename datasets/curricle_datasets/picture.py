"""A problem's image, as a small handle. Its pixels are read or drawn when asked for, and never kept."""

import hashlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from curricle_datasets.core.cache import cache_folder, write_whole
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]
"""A width and a height, in pixels."""

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
"""The image formats that are read. Pillow knows more, but reads some of them by starting another program."""
MAX_BYTES = 128 * 2**20
ORIENTATION = 0x0112
"""The EXIF tag. Values above 4 mean that the pixels are stored a quarter turn from upright."""


@dataclass(frozen=True)
class Picture:
    """An image for `Problem.image`, held as a small handle whose pixels are read or drawn only by `open`.

    Make one with `Picture.from_file`, `Picture.from_bytes` or `Picture.drawn`. Two are equal if their key and size are.
    """

    key: str
    """Hex digits that name the content, wherever it is stored."""
    size: Size
    """The width and height of the upright image, in pixels."""
    source: Callable[[], "Image"] = field(compare=False, repr=False)
    """The function that reads or draws the pixels."""

    def open(self) -> "Image":
        """Returns the pixels as a Pillow image: upright and RGB, with white behind anything transparent."""
        import PIL.Image

        image = self.source()
        if image.has_transparency_data:
            image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")

    @classmethod
    def drawn(cls, draw: Callable[..., "Image"], size: Size, *arguments: object) -> "Picture":
        """Returns a picture that is drawn anew each time it is opened.

        Its key hashes the function's module and name with the arguments, so moving or renaming the function changes the
        key.

        Args:
            draw: A function at the top of a module. `draw(size, *arguments)` returns a Pillow image.
            size: The width and height of that image.
            arguments: JSON values that determine what is drawn.
        """
        return cls(digest(draw.__module__, draw.__name__, size, arguments), size, partial(draw, size, *arguments))

    @classmethod
    def from_file(cls, path: str | Path) -> "Picture":
        """Returns the picture in the image file at `path`. Raises InputError if that is missing or broken."""
        try:
            status = os.stat(path)
            if not os.path.isfile(path) or status.st_size > MAX_BYTES:
                raise InputError(f"it is not a file of at most {MAX_BYTES >> 20} MiB")
            return _from_file(os.path.realpath(path), status.st_size, status.st_mtime_ns)
        except (OSError, ValueError) as error:
            raise InputError(f"the image {path}: {getattr(error, 'strerror', None) or error}") from None

    @classmethod
    def from_bytes(cls, data: bytes) -> "Picture":
        """Returns the picture in `data`, the bytes of an image file. Raises InputError if they are broken.

        The bytes go to this machine's cache, so that memory holds none.
        """
        picture = cls.cached(_key(data), _checked_size(data))
        if not _is_cached(picture.key, data):
            write_to_cache(picture.key, data)
        return picture

    @classmethod
    def cached(cls, key: str, size: Size) -> "Picture":
        """Returns the picture that `from_bytes` has stored under `key`."""
        return cls(key, size, partial(_load, str(cache_path(key))))


def cache_path(name: str) -> Path:
    """Returns the path of an entry in this machine's cache of images."""
    return cache_folder("images") / name[:2] / name


def write_to_cache(name: str, data: bytes) -> None:
    """Writes an entry of the cache, whole or not at all, since other processes may be using the same name."""
    target = cache_path(name)
    try:
        write_whole(target, data)
    except OSError as error:
        raise InputError(
            f"cannot unpack images to {target.parent.parent}: {error.strerror}. Set XDG_CACHE_HOME to another folder."
        ) from error


def _is_cached(name: str, data: bytes) -> bool:
    try:
        return cache_path(name).read_bytes() == data
    except OSError:
        return False


@lru_cache(maxsize=2**16)
def _from_file(path: str, *version: int) -> Picture:
    data = Path(path).read_bytes()
    return Picture(_key(data), _checked_size(data), partial(_load, path))


def _key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _checked_size(data: bytes) -> Size:
    """Returns an image's upright size, or raises InputError.

    It reads to the end of the data, as cheaply as the format allows, so that a file cut short fails now.
    """
    import PIL.Image

    try:
        image = PIL.Image.open(io.BytesIO(data), formats=FORMATS)
        width, height = image.size
        # Asked for EXIF that its header lacks, a PNG decodes every pixel.
        turned = (image.format != "PNG" or "exif" in image.info) and image.getexif().get(ORIENTATION, 1) > 4
        if image.format == "PNG":
            PIL.Image.open(io.BytesIO(data)).verify()
        else:
            image.draft(None, (1, 1))
            image.load()
    except PIL.UnidentifiedImageError:
        raise InputError(f"not an image in one of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders share no base class for damaged data.
        raise InputError(f"a broken image ({error})") from None
    # Pillow turns a TIFF upright by itself.
    return (height, width) if turned and image.format != "TIFF" else (width, height)


def _load(path: str) -> "Image":
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(path, formats=FORMATS) as image:
            return PIL.ImageOps.exif_transpose(image)
    except OSError as error:
        raise InputError(f"the image {path} can no longer be read: {error.strerror or error}") from None
