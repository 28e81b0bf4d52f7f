"""A row's image, which is embedded or named by a path."""

import os
import re
from collections.abc import Iterable

from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Attachments
from curricle_datasets.files.embedded import single
from curricle_datasets.files.rows import Row
from curricle_datasets.picture import Picture

IMAGE_NAMES = ("image", "images", "image_path", "img_filename")


def image_key(row: Row) -> str:
    """Returns the name of a row's image column, or the usual name if it has none."""
    return next((key for key in IMAGE_NAMES if key in row), IMAGE_NAMES[0])


def read_picture(row: Row, key: str) -> Picture:
    """Returns the image in a row's column. A relative path starts from the data file's folder."""
    try:
        cell = _cell(row, key)
        if isinstance(cell, str):
            return Picture.from_file(row.file.parent / cell)
    except InputError as error:
        raise row.error(f"{key!r}: {error}") from None
    return cell


def attachments(rows: Iterable[Row], key: str | None = None) -> Attachments:
    """Returns the image files that rows name by a relative path. A bad row is left for `read_picture` to report."""
    names: dict[str, dict[str, None]] = {}
    for row in rows:
        try:
            cell = _cell(row, key or image_key(row))
        except InputError:
            continue
        if isinstance(cell, str) and not os.path.isabs(cell) and os.path.isfile(row.file.parent / cell):
            names.setdefault(str(row.file), {})[cell] = None
    return {file: tuple(own) for file, own in names.items()}


def _cell(row: Row, key: str) -> Picture | str:
    cell = single(row.get(key))
    if isinstance(cell, Picture):
        return cell
    if isinstance(cell, InputError):
        raise cell
    if not isinstance(cell, str) or not cell.strip():
        raise InputError(f"expected an image's path, not {str(cell)[:60]!r}" if cell else "the image is missing")
    name = cell.strip().replace("\\", "/")  # as Windows writes a path
    if len(name) > 1000 or re.match(r"\w+://|data:", name):
        raise InputError(f"expected a local file's path, not {name[:60]!r}. Save the image as a file")
    # ScreenSpot-Pro keeps annotations/ beside images/, and its names are relative to the second.
    if key == "img_filename" and not os.path.isfile(row.file.parent / name):
        return os.path.join("..", "images", name)
    return name
