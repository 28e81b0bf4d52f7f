"""Pictures, and a user's files with an image column."""

import json
import pickle
import shutil
import subprocess
import sys
from random import Random

import pyarrow as pa
import pytest
from PIL import Image

from curricle_datasets.core.errors import InputError
from curricle_datasets.files import limits
from curricle_datasets.picture import FORMATS, Picture

from tests.support.screens import encoded, write_parquet

COLOURS = [(n * 25, 0, 0) for n in range(10)]


def questions(cell, column="image"):
    return [{"problem": "How red?", "answer": colour[0], column: cell(colour)} for colour in COLOURS]


def write_jsonl(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def saved(tmp_path):
    def save(colour):
        (tmp_path / "shots").mkdir(exist_ok=True)
        (tmp_path / "shots" / f"{colour[0]}.png").write_bytes(encoded(colour))
        return f"../shots/{colour[0]}.png"

    return save


def test_images_are_the_same_data_however_they_are_stored(tmp_path, dataset, saved):
    relative = write_jsonl(tmp_path / "data/a.jsonl", questions(saved))
    table = pa.Table.from_pylist(questions(lambda c: {"bytes": encoded(c), "path": "gone.png"}))
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as stream:
        stream.write_table(table)
    others = [
        write_jsonl(tmp_path / "data/windows.jsonl", questions(lambda c: saved(c).replace("/", "\\"))),
        write_parquet(tmp_path / "data/paths.parquet", questions(lambda c: {"bytes": b"", "path": saved(c)})),
        write_jsonl(tmp_path / "absolute.jsonl", questions(lambda c: str(tmp_path / "data" / saved(c)))),
        write_parquet(tmp_path / "struct.parquet", table.to_pylist()[::-1]),
        write_parquet(tmp_path / "bytes.parquet", questions(encoded), row_group_size=3),
        write_parquet(tmp_path / "verl.parquet", questions(lambda c: [{"bytes": encoded(c)}], "images")),
        tmp_path / "a.arrow",
    ]
    first, *opened = (dataset("file", path=path) for path in (relative, *others))
    for data in opened:
        assert data.has_images and data.train_identity() == first.train_identity()
        assert all(p.image.open().getpixel((0, 0))[0] == int(p.answer) for p in data.train())
    assert first.attachments == {str(relative): tuple(map(saved, COLOURS))}
    assert [bool(data.attachments) for data in opened] == [True, True] + [False] * 5


def test_one_question_about_many_images_is_many_problems(tmp_path, dataset, saved):
    path = write_jsonl(tmp_path / "data/a.jsonl", questions(saved) * 2)
    data = dataset("file", path=path, holdout=0.3)
    train, evaluation = ({problem.image for problem in part} for part in (data.train(), data.evaluation()))
    assert (len(train), len(evaluation), train & evaluation) == (7, 3, set())
    before = dataset("file", path=path, holdout=0).train_identity()
    (tmp_path / "shots/0.png").write_bytes(encoded("blue", (9, 9)))
    assert dataset("file", path=path, holdout=0).train_identity() != before


def test_the_column_may_be_named_blank_or_turned_off(tmp_path, dataset):
    path = write_parquet(tmp_path / "a.parquet", questions(encoded, "Screen Shot"))
    assert dataset("file", path=path, columns={"image": "screen shot"}).has_images
    plain = dataset("file", path=path)
    blank = dataset("file", path=write_jsonl(tmp_path / "b.jsonl", questions(lambda c: "")))
    off = dataset("file", path=write_jsonl(tmp_path / "c.jsonl", questions(str)), columns={"image": "none"})
    for data in plain, blank, off:
        assert not data.has_images and data.train_identity() == plain.train_identity()


def test_the_mark_for_an_images_place_is_removed(tmp_path, dataset):
    row = {"prompt": [{"role": "user", "content": "<image>\nHow red?"}], "answer": 1, "image": encoded()}
    (problem,) = dataset("file", path=write_parquet(tmp_path / "a.parquet", [row]), holdout=0).train()
    assert (problem.problem, problem.messages) == ("How red?", (("user", "How red?"),))


def test_a_gui_action_as_an_object_picks_its_grader(tmp_path, dataset, saved):
    rows = [row | {"answer": {"gt_action": "click", "gt_bbox": [5, 5]}} for row in questions(saved)]
    assert dataset("file", path=write_jsonl(tmp_path / "data/a.jsonl", rows)).grader == "gui"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.png", r"gone\.png: No such file"),
        ("a.jsonl", "not an image"),
        (".", "not a file"),
        ("a\0b", "null byte"),
        ("", "the image is missing"),
        (7, "expected an image's path"),
        (["a.png", "b.png"], "2 images"),
        ("https://example.invalid/a.png", "local file"),
    ],
)
def test_a_bad_image_is_named_by_its_line(tmp_path, dataset, saved, cell, message):
    rows = questions(saved)
    good = write_jsonl(tmp_path / "data/good.jsonl", rows)
    rows[3]["image"] = cell
    bad = write_jsonl(tmp_path / "data/a.jsonl", rows)
    for key, paths in ("path", {"path": bad}), ("eval_path", {"path": good, "eval_path": bad}):
        with pytest.raises(InputError, match=rf"dataset.{key}: .*a.jsonl, line 4: 'image': .*{message}"):
            dataset("file", **paths)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_picture_is_upright_and_one_cut_short_is_refused(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.frombytes("RGB", (60, 40), Random(0).randbytes(7200)).save(path := tmp_path / "a", kind, exif=exif)
    picture = Picture.from_file(path)
    assert picture.size == picture.open().size == ((60, 40) if kind in ("GIF", "BMP") else (40, 60))
    assert picture.open().mode == "RGB" and picture == Picture.from_bytes(path.read_bytes())
    with pytest.raises(InputError, match="broken image"):
        Picture.from_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])


def test_transparency_becomes_white(tmp_path):
    Image.new("RGBA", (2, 2)).save(tmp_path / "a.png")
    assert Picture.from_file(tmp_path / "a.png").open().getpixel((0, 0)) == (255, 255, 255)


def test_a_pickled_picture_is_small_and_opens_in_another_process():
    sent = pickle.dumps(Picture.from_bytes(encoded((1, 2, 3), kind="BMP")))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).open().getpixel((0, 0)))"
    assert len(sent) < 1000
    assert subprocess.check_output([sys.executable, "-c", script], input=sent).strip() == b"(1, 2, 3)"


def test_a_file_is_unpacked_once_and_again_if_the_cache_is_lost(tmp_path, dataset, cache, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", questions(encoded))
    first = dataset("file", path=path).train()
    with monkeypatch.context() as patch:
        patch.delattr(Picture, "from_bytes")
        assert dataset("file", path=path).train() == first
    next(cache.rglob(first[0].image.key)).unlink()
    with pytest.raises(InputError, match="can no longer be read"):
        first[0].image.open()
    assert dataset("file", path=path).train()[0].image.open()
    shutil.rmtree(cache)
    cache.touch()
    with pytest.raises(InputError, match="Set XDG_CACHE_HOME"):
        dataset("file", path=path)


def test_one_large_row_group_is_read_in_little_memory(tmp_path, dataset, monkeypatch):
    rng, header, peaks = Random(0), encoded(kind="BMP")[:54], []
    rows = [{"problem": "Q", "answer": 1, "image": {"bytes": header + rng.randbytes(60_000)}} for _ in range(500)]
    path = write_parquet(tmp_path / "a.parquet", rows, write_batch_size=10)
    store, before = Picture.from_bytes, pa.total_allocated_bytes()
    monkeypatch.setattr(Picture, "from_bytes", lambda data: peaks.append(pa.total_allocated_bytes()) or store(data))
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 2**20)
    assert len(dataset("file", path=path, holdout=0).train()) == 500
    assert max(peaks) - before < 10 * 2**20 < (tmp_path / "a.parquet").stat().st_size / 2.5
