"""Sets that are read once into the cache. Here 40 rows count as large."""

import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curricle_datasets.catalog import open_benchmark
from curricle_datasets.core.errors import InputError
from curricle_datasets.files import columnar, sample, splits, table
from curricle_datasets.files.stored import StoredProblems, count_shared
from curricle_datasets.settings import BenchmarkSettings


@pytest.fixture(autouse=True)
def forty_rows_are_large(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 40)


def write(path, records, **options):
    pq.write_table(pa.Table.from_pylist(records), path, **options)
    return path


def with_copies(count, seed=0):
    """Rows of which many share a wording, at other levels and with other answers and traces."""
    draw = random.Random(seed).randrange
    return [
        {"problem": f"Sum{' ' * draw(1, 3)}{draw(count // 2)}?", "answer": draw(8, 12), "trace": f"So {draw(2)}."}
        | {"level": draw(3)}
        for _ in range(count)
    ]


def everything(data):
    problems = list(data.train()), list(data.evaluation())
    return problems, data.train_identity(), data.eval_identity(), data.train_sizes, data.readings, data.warnings


@pytest.mark.parametrize("settings", [{}, {"seed": 3, "train_levels": "0-1", "eval_size": 9}, {"eval_path": "e"}])
def test_a_large_set_is_the_data_that_it_would_be_in_memory(dataset, tmp_path, monkeypatch, settings):
    path = write(tmp_path / "a.parquet", with_copies(200))
    if "eval_path" in settings:
        settings = {"eval_path": write(tmp_path / "e.parquet", with_copies(300, 1))}
    first, again = (dataset("file", path=path, **settings) for _ in range(2))
    assert isinstance(again.train(), StoredProblems)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 1000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    held = dataset("file", path=path, **settings)
    assert isinstance(held.train(), list) and everything(first) == everything(again) == everything(held)
    assert count_shared(again.evaluation(), [again.train()]) == 0
    assert count_shared(held.train(), [again.train()]) == len(held.train())


def test_the_order_and_the_hash_are_those_of_the_published_sets(dataset, tmp_path):
    data = dataset("file", path=write(tmp_path / "a.parquet", with_copies(200)), holdout=0, seed=5)
    levels = splits.by_level(splits.shuffled(reversed(data.train()), 5))
    assert list(data.train()) == splits.take(levels, levels, None)
    assert data.train_identity()["train"] == splits.content(data.train())


def test_a_cached_set_is_not_read_again_for_a_copy_or_other_sizes_but_is_after_an_edit(dataset, tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", with_copies(200))
    before = dataset("file", path=path).train_identity()
    (tmp_path / "copy.parquet").write_bytes(path.read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr(table, "scan", None)
        assert dataset("file", path=tmp_path / "copy.parquet").train_identity() == before
        assert dataset("file", path=path, train_size=2, seed=1).train_sizes == {0: 2, 1: 2, 2: 2}
    assert dataset("file", path=path, columns={"difficulty": "answer"}).eval_levels == (8, 9, 10, 11)
    assert dataset("file", path=write(path, with_copies(200, 1))).train_identity() != before


def test_unused_columns_are_not_read(dataset, tmp_path):
    records = [own | {"dump": random.Random(n).randbytes(50).hex()} for n, own in enumerate(with_copies(200))]
    path = write(tmp_path / "a.parquet", records[:100])
    start = pq.read_metadata(write(tmp_path / "b.parquet", records[100:])).row_group(0).column(4).dictionary_page_offset
    with path.with_name("b.parquet").open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 100)
    data = dataset("file", path=tmp_path / "*.parquet", holdout=0)
    assert len(data.train()) == 200 and data.readings[0].ignored == ("dump",)
    with pytest.raises(InputError, match=r"b\.parquet"):
        dataset("file", path=tmp_path / "*.parquet", columns={"trace": "dump"})


def test_what_only_late_and_rare_rows_have_still_decides_the_reading(dataset, tmp_path):
    records = [{"instruction": f"Say {n}.", "input": "", "output": "So.", "level": "easy"} for n in range(500)]
    records[333] |= {"input": "A passage that is far too long to count as one of a few values."}
    records[444] |= {"level": "hard"}
    data = dataset("file", path=write(tmp_path / "a.parquet", records), holdout=0)
    assert list(data.train_sizes.values()) == [499, 1]
    assert sum("A passage" in problem.problem for problem in data.train()) == 1


def test_opening_a_cached_set_takes_no_memory_for_the_rows_that_are_left_out(dataset, tmp_path):
    peaks = []
    for count in 100, 3000:
        path, sizes = write(tmp_path / f"{count}.parquet", with_copies(count)), {"train_size": 3, "eval_size": 3}
        dataset("file", path=path, **sizes)
        tracemalloc.start()
        data = dataset("file", path=path, **sizes)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        peaks.append((kept, peak))
        assert len(list(data.train())) == 9
    assert all(large < small + 20_000 for small, large in zip(*peaks, strict=True))


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: bytes(len(content))])
def test_a_damaged_cache_is_made_again_and_never_misread(dataset, tmp_path, cache, damage):
    path = write(tmp_path / "a.parquet", with_copies(60))
    expected = [everything(dataset("file", path=path, seed=seed)) for seed in (0, 1)]
    for victim in range(len(list(cache.glob("curricle/problems/*/*")))):
        file = sorted(cache.glob("curricle/problems/*/*"), key=lambda own: (own.name == "table", own.suffix))[victim]
        file.write_bytes(damage(file.read_bytes()))
        try:
            found = [everything(dataset("file", path=path, seed=seed)) for seed in (0, 1)]
        except InputError as error:
            assert "the next run makes it anew" in str(error)
            found = [everything(dataset("file", path=path, seed=seed)) for seed in (0, 1)]
        assert found == expected


def test_a_large_benchmark_is_asked_from_its_first_rows(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"problem": f"{n}?", "answer": n}) for n in range(99)))
    benchmark = open_benchmark(BenchmarkSettings(name="exam", path=str(tmp_path / "a.jsonl"), size=3))
    assert [problem.answer for problem in benchmark.problems()] == ["0", "1", "2"]


def test_a_small_file_that_would_fill_the_memory_is_refused_early(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "TELLING_BYTES", 2**20)
    repeated = pa.DictionaryArray.from_arrays(pa.repeat(0, 100_000), ["x" * 2**20])
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"problem": repeated, "answer": pa.repeat(1, 100_000)}),
        path,
        store_schema=False,
        write_statistics=False,
    )
    assert path.stat().st_size < 2**20
    with pytest.raises(InputError, match="more than the limit of 64 GiB in memory"):
        dataset("file", path=path)
