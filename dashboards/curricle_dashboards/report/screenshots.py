"""The report's screenshots: the right target, and the point that each of a few trials gave."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from curricle_dashboards.analysis.arms import bucket
from curricle_dashboards.figures.palette import COLOURS
from curricle_dashboards.study import Marks, Scene, Study, TrialInfo

PER_SET = 8
SIDE = 800
"""Pixels along the longer side."""
RIGHT, TARGET, WRONG = COLOURS[1], COLOURS[3], COLOURS[6]


@dataclass(frozen=True)
class Screenshot:
    """One problem's image, with each trial's point drawn on it."""

    image: str | None
    """A JPEG in base 64. None if the folder lacks it."""
    scenes: list[tuple[TrialInfo, Scene]]
    """Numbered from 1 in the image."""


def screenshots(study: Study, trials: Sequence[TrialInfo]) -> Iterator[tuple[str, list[Screenshot]]]:
    """Yields each evaluation set with images, and its first problems, taken from each level in turn."""
    for name in dict.fromkeys(name for trial in trials for name in trial.eval_sets):
        answered = [(t, s) for t in trials if name in t.eval_sets for s in study.scenes(t.id, t.steps, name)]
        problems = bucket(answered, lambda pair: (pair[1].image, pair[1].row["index"], pair[1].row["problem"]))
        levels = bucket(problems.values(), lambda scenes: scenes[0][1].row["difficulty"])
        turns = [(turn, scenes) for members in levels.values() for turn, scenes in enumerate(members)]
        chosen = [scenes for _, scenes in sorted(turns, key=lambda item: item[0])[:PER_SET]]
        if chosen:
            yield name, [Screenshot(_marked(study, scenes), scenes) for scenes in chosen]


def _marked(study: Study, scenes: list[tuple[TrialInfo, Scene]]) -> str | None:
    stored = next(filter(None, (study.image(trial.id, scene.image) for trial, scene in scenes)), b"")
    try:
        image = Image.open(io.BytesIO(stored), formats=["JPEG"]).convert("RGB")
    except (OSError, Image.DecompressionBombError):
        return None
    # A small image is enlarged, or the marks would hide it.
    scale = min(SIDE / max(image.size), 2)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    if marks := scenes[0][1].marks:
        _draw_target(image, marks)
    points = [(number, scene) for number, (_, scene) in enumerate(scenes, 1) if scene.marks and scene.marks.point]
    for same in bucket(points, lambda pair: (pair[1].marks and pair[1].marks.point, pair[1].row["correct"])).values():
        _draw_point(image, same[0][1], ",".join(str(number) for number, _ in same))
    image.save(file := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def _placed(image: Image.Image, marks: Marks, values: Sequence[float]) -> list[float]:
    """Returns the original's pixels as the image's. What lies far outside is brought near, to be drawn quickly."""
    fractions = (min(max(value / marks.size[axis % 2], -1), 2) for axis, value in enumerate(values))
    return [fraction * image.size[axis % 2] for axis, fraction in enumerate(fractions)]


def _draw_target(image: Image.Image, marks: Marks) -> None:
    if not marks.target:
        return
    pen, target = ImageDraw.Draw(image), _placed(image, marks, marks.target)
    (x1, x2), (y1, y2) = (sorted((target[axis], target[axis - 2])) for axis in (0, 1))
    across, down = _placed(image, marks, marks.reach)
    for colour, width, out in ("white", 5, 4), (TARGET, 3, 3):
        pen.rectangle((x1 - out, y1 - out, x2 + out, y2 + out), outline=colour, width=width)
        if len(target) == 2:
            pen.ellipse((x1 - across - out, y1 - down - out, x1 + across + out, y1 + down + out), None, colour, width)


def _draw_point(image: Image.Image, scene: Scene, label: str) -> None:
    assert scene.marks and scene.marks.point
    pen, colour = ImageDraw.Draw(image), RIGHT if scene.row["correct"] else WRONG
    x, y = map(min, _placed(image, scene.marks, scene.marks.point), image.size)
    for fill, width in ("white", 6), (colour, 3):
        pen.line((x - 7, y - 7, x + 7, y + 7), fill, width)
        pen.line((x - 7, y + 7, x + 7, y - 7), fill, width)
    # The label stands on the side that has room.
    side, anchor = (-12, "rm") if x > image.width / 2 else (12, "lm")
    place = x + side, min(max(y, 10), image.height - 10)
    pen.text(place, label, colour, ImageFont.load_default(18), anchor, stroke_width=2, stroke_fill="white")
