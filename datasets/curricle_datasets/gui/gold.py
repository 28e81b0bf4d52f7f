"""A step's right action. It is stored as the problem's answer, and holds all that grading needs."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from curricle_datasets.core.errors import InputError
from curricle_datasets.gui.actions import NO_TEXT, POINTING

Point = tuple[float, float]
Side = Annotated[int, Field(ge=1, le=10**6)]

REACH = 0.14
"""How near a point target a hit is, in widths and heights of the screen."""
REACH_PIXELS = 140
"""The same in GUI-R1's reward, and wherever the screen's size is unknown."""


class Gold(BaseModel):
    """The right action for one step, under GUI-R1's field names. As JSON, it is the problem's answer."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    gt_action: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]
    gt_bbox: tuple[Annotated[float, Field(gt=-1e9, lt=1e9)], ...] | None = None
    """The target as x, y or as x1, y1, x2, y2, in the original image's pixels."""
    gt_input_text: str | None = None
    image_size: tuple[Side, Side] | None = None
    frame: tuple[Side, Side] | None = None
    """The width and height in which the model writes points. Unset, they are the image's own pixels."""
    image: str | None = None
    """The picture's key."""
    group: str | None = None
    ui_type: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.gt_action in POINTING and len(self.gt_bbox or ()) not in (2, 4):
            raise ValueError(f"{self.gt_action} needs a gt_bbox of two numbers, or four for a box")
        if self.frame and not self.image_size:
            raise ValueError("a frame needs an image_size")
        return self

    @classmethod
    def read(cls, answer: str) -> Self:
        """Returns the action in a problem's answer. Raises InputError if it holds none."""
        try:
            return cls.model_validate_json(answer)
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
            raise InputError(f"expected an answer with gt_action, gt_bbox and gt_input_text ({cause})") from None

    def write(self) -> str:
        """Returns the JSON that is stored as the problem's answer."""
        return self.model_dump_json(exclude_none=True)

    @property
    def target(self) -> tuple[float, ...]:
        """The point or the box. Empty for an action that points at nothing, whatever its record holds there."""
        return self.gt_bbox or () if self.gt_action in POINTING else ()

    @property
    def text(self) -> str:
        """The text to enter, or the direction to scroll. NO_TEXT if there is none."""
        return self.gt_input_text or NO_TEXT

    def to_pixels(self, point: Point) -> Point:
        """Returns a point of the model's frame in the original image's pixels."""
        if not self.frame or not self.image_size:
            return point
        return point[0] * self.image_size[0] / self.frame[0], point[1] * self.image_size[1] / self.frame[1]

    def aim(self) -> tuple[int, int]:
        """Returns the middle of the target, in the model's frame."""
        (x1, y1), (x2, y2) = self.target[:2], self.target[-2:]
        across, down = self.to_pixels((1, 1))
        return round((x1 + x2) / 2 / across), round((y1 + y2) / 2 / down)

    def reach(self) -> Point:
        """Returns the half-axes, in pixels, of the ellipse around a point target in which GR counts a hit."""
        width, height = self.image_size or (0, 0)
        return round(REACH * width, 9) or REACH_PIXELS, round(REACH * height, 9) or REACH_PIXELS

    def is_hit(self, point: Point | None, reach: Point | None = None, edges: bool = False) -> bool:
        """Returns whether a point in the model's frame lies in the target's box, or within `reach` of its point.

        A box's edges count only with `edges`, and the ellipse's never.
        """
        if point is None or not self.target:
            return False
        x, y = self.to_pixels(point)
        if len(self.target) == 4:
            x1, y1, x2, y2 = self.target
            return x1 <= x <= x2 and y1 <= y <= y2 if edges else x1 < x < x2 and y1 < y < y2
        across, down = reach or self.reach()
        return ((x - self.target[0]) * down) ** 2 + ((y - self.target[1]) * across) ** 2 < (across * down) ** 2
