"""The images and GUI actions of stored completions, read from their rows alone."""

from collections.abc import Sequence

import pyarrow as pa

from curricle_dashboards.study import Marks
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.gui import grade
from curricle_datasets.gui.actions import NO_TEXT
from curricle_datasets.gui.gold import Gold
from curricle_datasets.gui.reply import read_reply
from curricle_datasets.problem import asked_key
from curricle_trainers.storage.files import Record

READ = ("index", "answer", "completion", "truncated", "correct")
SCHEMA = pa.schema(
    {"index": pa.int64(), "group": pa.string(), "ui_type": pa.string()}
    | dict.fromkeys(("type", "gr", "sr", "strict_sr"), pa.float64())
)


def gold_in(answer: str) -> Gold | None:
    """Returns the GUI step that a gold answer holds, or None for the answer of another kind of task."""
    try:
        return Gold.read(answer) if answer.startswith("{") else None
    except InputError:
        return None


def image_of(row: Record) -> str | None:
    """Returns the key of a completion's image, if it has one. Older rows have it only in their gold answer."""
    return row.get("image") or getattr(gold_in(row["answer"]), "image", None)


def asked(row: Record) -> str:
    """Returns the `Problem.asked` of a stored completion."""
    return asked_key(row["problem"], image_of(row))


def metrics(answers: pa.Table) -> pa.Table:
    """Returns Type, GR, SR and strict SR for each completion, null where a metric omits that step."""
    rows = []
    for row in answers.to_pylist():
        gold, step = Gold.read(row["answer"]), grade(row["completion"], row["answer"], row["truncated"])
        hits = {"type": step.type, "gr": step.gr, "sr": step.sr, "strict_sr": row["correct"]}
        place = {"index": row["index"], "group": gold.group, "ui_type": gold.ui_type}
        rows.append(place | {name: float(hit) for name, hit in hits.items() if hit is not None})
    return pa.Table.from_pylist(rows, SCHEMA)


def marks(row: Record) -> Marks | None:
    """Returns what to draw on a completion's screenshot, or None if it is not of a GUI task."""
    gold, reply = gold_in(row["answer"]), read_reply(row["completion"])
    if not gold or not gold.image_size:
        return None
    point = gold.to_pixels(reply.point) if reply.point else None
    wanted, given = _said(gold.gt_action, gold.target, gold.text), _said(reply.action, point or (), reply.text)
    return Marks(gold.image_size, gold.target, gold.reach(), point, wanted, given)


def _said(action: str | None, place: Sequence[float], text: str) -> str:
    where = f"{'in' if len(place) == 4 else 'at'} ({', '.join(f'{value:.0f}' for value in place)})" if place else ""
    return " ".join(filter(None, [(action or "no action")[:40], where, "" if text == NO_TEXT else repr(text[:80])]))
