"""A `path` that is a list, a glob, a folder or a compressed file."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curricle_datasets.catalog import open_benchmark, open_dataset
from curricle_datasets.core.errors import InputError
from curricle_datasets.files import limits, text
from curricle_datasets.files.rows import read_rows
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings

RECORDS = [{"problem": f"Zoë has {n} sets. How many?", "answer": n, "level": n % 3} for n in range(30)]
LINES = "\n".join(map(json.dumps, RECORDS)).encode()
CSV = "\n".join(["problem,answer,level", *(",".join(map(str, own.values())) for own in RECORDS)]).encode()


def parquet(records=RECORDS):
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def arrow(records=RECORDS, writer=pa.ipc.new_stream):
    table = pa.Table.from_pylist(records)
    with writer(content := io.BytesIO(), table.schema) as stream:
        stream.write_table(table, 7)
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def laid_out(tmp_path):
    """Writes files into a folder whose name looks like a pattern, and returns a path within it."""

    def write(files, path):
        top = tmp_path / "[data]"
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(content)
        return str(top / path) if isinstance(path, str) else [str(top / own) for own in path]

    return write


def opened(path, **settings):
    return open_dataset(DatasetSettings(name="file", path=path, **settings))


def answers(problems):
    return [int(problem.answer) for problem in problems]


HALVES = {"a.parquet": parquet(RECORDS[:9]), "b.parquet": parquet(RECORDS[9:])}
BY_LEVEL = {
    f"level={level}/part-0.parquet": parquet(
        [{"problem": r["problem"], "answer": r["answer"]} for r in RECORDS[level::3]]
    )
    for level in range(3)
}
FORMS = {
    "a list": (HALVES, ["a.parquet", "b.parquet"]),
    "a list of formats": ({"a.csv": CSV[: CSV.index(b"\nZo\xc3\xab has 9")]} | HALVES, ["b.parquet", "a.csv"]),
    "a glob": (HALVES | {"c.csv": CSV}, "*.parquet"),
    "a glob of anything": (HALVES | {"README.md": b"Sums."}, "*"),
    "a deep glob": ({f"x/{name[0]}/{name}": own for name, own in HALVES.items()}, "**/*.parquet"),
    "a folder": (HALVES | {"._a.parquet": b"x", "_SUCCESS": b"", "none.parquet": parquet([]), "s.yaml": b""}, "."),
    "a clone": ({"dataset_infos.json": b"{}", "data/train-00000-of-00001.parquet": parquet()}, "."),
    "save_to_disk": ({"data-0.arrow": arrow(), "cache-1f.arrow": arrow(), "state.json": bytes(10**4)}, "."),
    "partitions": (BY_LEVEL, "."),
    "gzip": ({"a.jsonl.gz": gzip.compress(LINES[:99]) + gzip.compress(LINES[99:])}, "a.jsonl.gz"),
    "bzip2": ({"a.csv.bz2": bz2.compress(CSV)}, "a.csv.bz2"),
    "xz": ({"A.JSON.XZ": lzma.compress(json.dumps(RECORDS).encode())}, "A.JSON.XZ"),
    "zstd": ({"a.jsonl.zst": pa.compress(LINES, "zstd", asbytes=True)}, "a.jsonl.zst"),
    "lz4": ({"a.csv.lz4": pa.compress(CSV, "lz4", asbytes=True)}, "a.csv.lz4"),
    "zip": ({"a.zip": zipped({"a.csv": CSV, "__MACOSX/._a.csv": b"x"})}, "a.zip"),
    "gzipped Parquet": ({"a.parquet.gz": gzip.compress(parquet())}, "a.parquet.gz"),
    "Parquet named as gzip": ({"a.parquet.gzip": parquet()}, "a.parquet.gzip"),
    "feather": ({"a.feather": arrow(writer=pa.ipc.new_file)}, "a.feather"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_rows_in_another_form_are_the_same_data(laid_out, tmp_path, form):
    (tmp_path / "clean.csv").write_bytes(CSV)
    clean, data = opened(str(tmp_path / "clean.csv")), opened(laid_out(*FORMS[form]))
    assert (data.train(), data.evaluation()) == (clean.train(), clean.evaluation())
    assert (data.train_identity(), data.readings[0].warnings) == (clean.train_identity(), ())


def test_shards_are_asked_in_the_order_of_their_numbers(laid_out):
    path = laid_out({f"part{n}.parquet": parquet([RECORDS[n]]) for n in (10, 9, 1)}, "part*")
    assert answers(open_benchmark(BenchmarkSettings(name="exam", path=path)).problems()) == [1, 9, 10]


@pytest.mark.parametrize("names", [("train.parquet", "test.parquet"), ("train/0.parquet", "validation/0.parquet")])
def test_a_folder_with_splits_trains_on_one_and_evaluates_on_another(laid_out, names):
    path = laid_out(dict(zip(names, HALVES.values(), strict=True)), ".")
    data = opened(path, eval_path=path)
    assert (sorted(answers(data.train())), sorted(answers(data.evaluation()))) == ([*range(9)], [*range(9, 30)])
    assert data.readings[0].notes[0].startswith("the split train")


@pytest.mark.parametrize(
    ("files", "path", "warning"),
    [
        (HALVES | {"c.jsonl.gz": gzip.compress(LINES)}, ".", "only the folder's .parquet files are read, and not c."),
        ({"train.csv": CSV, "test.csv": CSV}, "*.csv", "it joins files that are named as different splits"),
        ({"a-00001-of-00003.csv": CSV}, ".", "only 1 of the 3 shards a-*-of-00003"),
    ],
    ids=["another format", "splits", "a gap"],
)
def test_files_that_may_not_be_the_ones_meant_are_warned_of(laid_out, files, path, warning):
    (found,) = opened(laid_out(files, path)).readings[0].warnings
    assert found.startswith(warning)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        (HALVES, "*.csv", "no CSV, JSON, Parquet or Arrow file matches"),
        ({"README.md": b""}, ".", "the folder has no CSV"),
        (HALVES, ["a.parquet", "*.parquet"], "a.parquet is named twice"),
        (HALVES, ["a.parquet", "c.parquet"], "c.parquet: no such file"),
        (HALVES, "s3://bucket/a.parquet", "s3://bucket/a.parquet: a URL is not read"),
        ({"main/a.csv": CSV, "socratic/a.csv": CSV}, ".", "data in both main and socratic"),
        (HALVES | {"c.parquet": parquet([{"text": "Why?"}])}, ".", "c.parquet, row 1: there is no 'problem'"),
        (HALVES | {"c.parquet": parquet()[:-9]}, ".", "c.parquet: not a readable .parquet"),
        ({"a.parquet": b"version https://git-lfs.github.com/spec/v1\n"}, ".", "git lfs pull"),
        ({"a.csv.gz": gzip.compress(CSV)[:-30]}, "a.csv.gz", "damaged or cut short"),
        ({"a.csv.zst": pa.compress(CSV, "zstd", asbytes=True)[:-30]}, "a.csv.zst", "Truncated"),
        ({"a.csv.gz": CSV}, "a.csv.gz", "Not a gzipped file"),
        ({"a.csv.gz": gzip.compress(CSV + b"\n\xe9,1,1")}, "a.csv.gz", "line 32: not UTF-8"),
        ({"a.zip": zipped({"a.csv": CSV, "b.csv": CSV})}, "a.zip", "it holds 2 files"),
        ({"a.tar.gz": b""}, "a.tar.gz", ".tar files are not read"),
        ({"a.json": json.dumps(RECORDS).encode()[:-1]}, "a.json", "ends within an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file(laid_out, files, path, message):
    with pytest.raises(InputError, match=f"dataset.path: .*{message}"):
        opened(laid_out(files, path))


def test_a_column_may_change_type_and_a_csv_value_may_be_long(laid_out):
    mixed = b'{"problem": "A", "answer": 1, "meta": [1, "x"]}\n{"problem": "B", "answer": "2", "meta": {}}'
    path = laid_out({"a.jsonl": mixed, "b.csv": b"problem,answer\n" + b"x" * 200_000 + b",3"}, "*")
    assert sorted(answers(opened(path, holdout=0).train())) == [1, 2, 3]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("as_array", [False, True])
def test_json_reads_alike_wherever_its_blocks_end(tmp_path, monkeypatch, indent, as_array):
    values = ['a "long" \\ text, with ] and \U0001f600 in it', -1.25e-30, float("-inf"), [True, None, []], {"b": {}}]
    records, path = [{"a": value} for value in values], tmp_path / "a.json"
    path.write_text("\n".join(json.dumps(own, indent=indent) for own in ([records] if as_array else records)))
    whole = list(text.read_text(path, ()))
    assert [record for _, record in whole] == records
    for block in range(1, 70):
        monkeypatch.setattr(text, "BLOCK", block)
        assert list(text.read_text(path, ())) == whole


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz", "a.parquet"])
def test_a_row_is_measured_after_decompression(laid_out, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 2**20)
    row = {"problem": "x" * 2**22, "answer": 1}
    packed = {"a.jsonl.gz": json.dumps(row), "a.csv.gz": f"problem,answer\n{row['problem']},1"}
    content = gzip.compress(packed[name].encode(), 1) if name in packed else parquet([row])
    with pytest.raises(InputError, match="one row takes more than the limit of 1 MiB"):
        read_rows(laid_out({name: content}, name))


def test_too_many_rows_are_refused_by_the_footers(laid_out, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 29)
    with pytest.raises(InputError, match="more rows than the limit of 29"):
        opened(laid_out({"0.csv": b"\0"} | HALVES, "*"))
