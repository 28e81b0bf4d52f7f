"""The images of the problems that the page shows, within a size budget. The page draws each trial's marks on them."""

import base64
import io
from collections.abc import Iterator

from PIL import Image

from curricle_dashboards.report.blocks import pack
from curricle_dashboards.study import Study

BUDGET = 5_000_000
SIDE = 800
"""The most pixels along the longer side."""


class Images:
    """Keeps each image once, in the order in which they are asked for, until the budget is spent."""

    def __init__(self, study: Study) -> None:
        self._study, self._room = study, BUDGET
        self._blocks: dict[str, str] = {}

    def add(self, trial: str, key: str) -> str:
        """Returns the name of an image's block. The block holds its address, or the reason why it has none."""
        name = f"image/{key}"
        if name not in self._blocks:
            self._blocks[name] = pack(self._content(trial, key))
            self._room -= len(self._blocks[name])
        return name

    def blocks(self) -> Iterator[tuple[str, str]]:
        """Yields the name and packed content of each block."""
        yield from self._blocks.items()

    def _content(self, trial: str, key: str) -> dict[str, str]:
        if self._room <= 0:
            return {"absent": "This image is left out, to keep the report small."}
        try:
            image = Image.open(io.BytesIO(self._study.image(trial, key) or b""), formats=["JPEG"]).convert("RGB")
        except (OSError, Image.DecompressionBombError):
            return {"absent": "The folder lacks this image."}
        image.thumbnail((SIDE, SIDE))
        image.save(file := io.BytesIO(), "JPEG", quality=80)
        return {"source": f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"}
