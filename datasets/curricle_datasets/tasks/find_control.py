"""A drawn screen of labelled buttons, one of which is to be clicked. Only the image says where it is."""

from random import Random
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from curricle_datasets.gui.actions import CLICK, pose
from curricle_datasets.gui.gold import Gold
from curricle_datasets.picture import Picture, Size
from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.draws import between, distinct, pick

if TYPE_CHECKING:
    from PIL.Image import Image

COLUMNS, ROWS = 3, 5
LABELS = (
    *("Save", "Open", "Close", "Print", "Share", "Undo", "Redo", "Copy", "Paste", "Find", "Help", "Send"),
    *("Edit", "View", "Back", "Next", "Play", "Stop", "Sort", "Zoom", "Add", "Exit", "Sync", "Lock"),
)
FILLS = ("#1f5fbf", "#b3261e", "#1b7a3d", "#6a3fb5", "#9a5b00", "#37474f")
BACKGROUNDS = ("#ffffff", "#eef1f5", "#fbf5e6", "#e9f4ee")

Box = tuple[int, int, int, int]
Button = tuple[str, Box, str]
"""A button's label, place and colour."""
Side = Annotated[int, Field(ge=56, le=4096)]


def generate(level: int, rng: Random, width: Side = 224, height: Side = 168) -> Problem:
    """Returns a problem with `level` distractors beside the button to click, all drawn alike."""
    cells = distinct(rng, range(COLUMNS * ROWS), level + 1)
    buttons = tuple(
        (label, _place(rng, cell, (width, height)), pick(rng, FILLS))
        for cell, label in zip(cells, distinct(rng, LABELS, level + 1), strict=True)
    )
    (label, box, _), (row, column) = buttons[0], divmod(cells[0], COLUMNS)
    picture = Picture.drawn(draw, (width, height), pick(rng, BACKGROUNDS), sorted(buttons))
    return Problem(
        pose(f"Click {label}.", "None", CLICK),
        Gold(gt_action="click", gt_bbox=box, image_size=picture.size, image=picture.key).write(),
        f"{label} is in row {row + 1}, column {column + 1}.",
        level,
        image=picture,
    )


def _place(rng: Random, cell: int, size: Size) -> Box:
    """Returns a button's box. Each side lies a little inside the cell, so that no two buttons touch."""
    row, column = divmod(cell, COLUMNS)
    left, top, right, bottom = (between(rng, 5, 15) / 100 for _ in range(4))
    across, down = size[0] / COLUMNS, size[1] / ROWS
    return (
        round((column + left) * across),
        round((row + top) * down),
        round((column + 1 - right) * across),
        round((row + 1 - bottom) * down),
    )


def draw(size: Size, background: str, buttons: list[Button]) -> "Image":
    """Returns the screen's image. This function may never be moved or renamed, nor may its module.

    `Picture.drawn` hashes its module and name into each picture's key, and the key decides whether a problem is for
    training or evaluation. Trial ids hold none of that, so a move would put other problems under the same ids.
    """
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", size, background)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(min(size[0] / COLUMNS / 4.5, size[1] / ROWS / 2))
    for label, (x1, y1, x2, y2), fill in buttons:
        pen.rounded_rectangle((x1, y1, x2, y2), (y2 - y1) // 5, fill)
        pen.text(((x1 + x2) // 2, (y1 + y2) // 2), label, "white", font, anchor="mm")
    return image


FIND_CONTROL = GeneratedTask(
    generate=generate,
    grader="gui",
    levels=range(COLUMNS * ROWS),
    train_levels=range(5),
    eval_levels=range(10),
    train_size=1024,
)
