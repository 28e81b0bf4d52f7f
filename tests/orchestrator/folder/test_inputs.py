"""Lists, folders and globs reach the sweep folder, a cluster's head and S3, and are read from there."""

import gzip
import json
import shutil

import pytest

import curricle
from curricle.folder.records import Folder
from curricle.jobs.bundle import bundle_sweep, unbundle_sweep
from curricle.planning.planner import make_sweep
from curricle.results.export import open_study
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.files import sample
from curricle_datasets.files.stored import ProblemFile
from curricle_trainers.data.on_demand import OnDemand
from curricle_trainers.data.problems import _cache
from curricle_trainers.storage.files import locate
from curricle_trainers.trial.sources import read_problems

from tests.support import s3
from tests.support.inline import inline
from tests.support.lab import series
from tests.support.screens import encoded

PATHS = ["data", "data/*.gz", "**/part*", ["data/part0.jsonl.gz", "data/part1.jsonl.gz"]]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def study(top, path, model="a/b", base=None, **columns):
    (top / "data").mkdir(parents=True)
    for part in 0, 1:
        rows = [{"problem": f"{n} + {part}?", "answer": n + part, "trace": "Add."} | columns for n in range(10)]
        (top / f"data/part{part}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    settings = {"model": model, "algorithm": "sft", "dataset": {"name": "file", "path": path}} | (base or {})
    (top / "sweep.yaml").write_text(json.dumps({"base": settings}))
    return top / "sweep.yaml"


def begun(file, out):
    folder = Folder.create(locate(out))
    folder.begin(folder.next_run(), folder.from_copies(make_sweep(SweepFile.read(file)), True), None)
    return folder


def trained(sweep):
    (spec,) = sweep.specs.values()
    return spec.id, list(read_problems(spec.dataset, "train")[1])


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_shards_and_their_images_are_read_from_a_folder_and_on_a_head_without_the_originals(tmp_path, path):
    file = study(tmp_path / "home", path, image="../pictures/red.png")
    (file.parent / "pictures").mkdir()
    (file.parent / "pictures/red.png").write_bytes(encoded("red"))
    sweep = make_sweep(SweepFile.read(file))
    expected, folder = trained(sweep), begun(file, tmp_path / "out")
    record, files = bundle_sweep(sweep)
    for name, source in files.items():
        (tmp_path / "head" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "head" / name)
    shutil.rmtree(file.parent)
    assert len(expected[1]) == 16
    assert trained(folder.plan(folder.source(), True)) == expected
    assert trained(make_sweep(unbundle_sweep(record, tmp_path / "head"))) == expected


def test_shards_are_read_from_s3_and_no_damage_to_them_goes_unseen(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    file = study(tmp_path / "home", "data/*.gz")
    expected = trained(make_sweep(SweepFile.read(file)))
    with s3.serve(monkeypatch) as bucket:
        folder = begun(file, s3.ROOT)
        shutil.rmtree(file.parent)
        (cached,) = tmp_path.glob("cache/curricle/inputs/*/part0*")
        cached.write_bytes(bytes(cached.stat().st_size))
        assert trained(folder.plan(folder.source(), True)) == expected
        del bucket.objects[next(key for key in bucket.objects if "part1" in key)]
        with pytest.raises(curricle.InputError, match="missing or damaged"):
            folder.plan(folder.source(), True)


def test_a_lost_shard_is_copied_again_from_unchanged_originals_only(tmp_path):
    file = study(tmp_path / "home", "data")
    folder = begun(file, tmp_path / "out")
    expected, (copy,) = trained(folder.plan(folder.source(), True)), folder.root.glob("inputs/*/data/part1*")
    copy.unlink()
    assert trained(folder.plan(folder.source(), True)) == expected and copy.exists()
    copy.unlink()
    (file.parent / "data/part0.jsonl.gz").unlink()
    with pytest.raises(curricle.InputError, match="missing or damaged, and data no longer has its content"):
        folder.plan(folder.source(), True)


def test_a_list_is_one_data_set_and_a_list_of_lists_an_axis(tmp_path):
    file = study(tmp_path, "data/part0.jsonl.gz")
    (whole,) = curricle.plan(file, [f"base.dataset.path={PATHS[3]}"]).trials
    axis = curricle.plan(file, [f"grid.dataset.path={[PATHS[3], PATHS[3][:1]]}"]).trials
    assert [trial.name for trial in axis] == [f"dataset.path={'+'.join(PATHS[3])}", f"dataset.path={PATHS[3][0]}"]
    assert [trial.id for trial in axis] == [whole.id, curricle.plan(file).trials[0].id]
    with pytest.raises(curricle.InputError, match="expected a file, a folder, a glob, owner/name"):
        curricle.plan(file, ["base.dataset.path=[]"])


def test_a_plan_reads_no_problem_of_a_large_set_that_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 5)
    file = study(tmp_path, "data", base={"eval.benchmarks": [{"name": "exam", "path": "exam.csv"}]})
    (tmp_path / "exam.csv").write_text("problem,answer\n1 + 0?,1\n2 + 0?,2\n3 + 1?,4\n4 + 1?,5\n5 + 1?,6")
    first = make_sweep(SweepFile.read(file))
    monkeypatch.setattr(ProblemFile, "__getitem__", None)
    again = make_sweep(SweepFile.read(file))
    assert (again.trials, again.warnings) == (first.trials, first.warnings)
    assert any("of the 5 problems of exam are in data too" in warning for warning in again.warnings)


def test_a_large_set_trains_and_resumes_as_it_would_from_memory(tmp_path, tiny, monkeypatch):
    base = {"train": {"max_steps": 2, "batch_size": 2}, "eval": {"max_tokens": 2}, "dataset.max_prompt_tokens": 999}
    file = study(tmp_path / "home", PATHS[3], tiny, base)
    with inline(isolate=False):
        assert curricle.run(file, out=tmp_path / "held").exit_status == 0
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 5)
    with inline(stop_after=1, isolate=False) as jobs:
        curricle.run(file, out=tmp_path / "stored")
        shutil.rmtree(file.parent)
        assert curricle.resume(tmp_path / "stored").exit_status == 0
    assert jobs.steps == 2 and any(isinstance(own.prompts, OnDemand) for own in _cache.values())
    spec = jobs.orders[0].job.spec
    held, stored = (series(tmp_path / name, spec, "loss") for name in ("held", "stored"))
    assert held == stored and len(held) == 2
    with open_study([Folder(tmp_path / name) for name in ("held", "stored")], [], False) as results:
        assert len(results.trials) == 1 and results.lengths().num_rows == 4
