"""Screenshots, and files of them in GUI-R1's schema."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def encoded(colour="red", size=(200, 100), kind="PNG", **options):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def record(action="click", bbox=(50, 50), text="no input text", image=None, **others):
    return {
        "image": {"bytes": image or encoded()},
        "instruction": "Do it",
        "history": "None",
        "gt_action": action,
        "gt_bbox": list(bbox),
        "gt_input_text": text,
    } | others


def write_parquet(path, rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return str(path)


def reply(action="click", point=(-100, -100), text="no input text"):
    return f"<think>Hm.</think> <answer>{[{'action': action, 'point': list(point), 'input_text': text}]}</answer>"
