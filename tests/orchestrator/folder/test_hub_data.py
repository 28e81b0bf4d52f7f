"""A `path` that is a hub id, against a mock of the hub."""

import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.catalog import open_benchmark, open_dataset
from curricle_datasets.core.errors import InputError
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.trial.sources import read_problems

from tests.support.hub import mock_hub

CARD = b"""---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test-*}
- config_name: hard
  data_files:
  - {split: train, path: hard/train-*}
---
"""


def sums(*numbers):
    return [{"question": f"What is {n} + 0?", "answer": n} for n in numbers]


def parquet(*numbers):
    pq.write_table(pa.Table.from_pylist(sums(*numbers)), content := io.BytesIO())
    return content.getvalue()


def lines(*numbers):
    return "\n".join(map(json.dumps, sums(*numbers))).encode()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with mock_hub(tmp_path_factory.mktemp("hub")) as (hub, call):
        shards = {"main/train-0.parquet": parquet(1, 2), "main/train-1.parquet": parquet(3)}
        others = {"main/test-0.parquet": parquet(8, 9), "hard/train-0.parquet": parquet(70)}
        hub.push("lab/sums", {"README.md": CARD} | shards | others)
        hub.push("lab/plain", {"train.jsonl": lines(1), "test.jsonl": lines(2), "more/extra set.jsonl": lines(3)})
        hub.push("lab/prose", {"train.txt": b"Once."})
        hub.push("lab/gated", {"README.md": b"Terms.", "train.jsonl": lines(1)})
        hub.gated.add("lab/gated")
        yield hub, call


def answers(problems):
    return sorted(int(problem.answer) for problem in problems)


def trained(path):
    return answers(open_dataset(DatasetSettings(name="file", path=path, holdout=0)).train())


def evaluated(path):
    data = open_dataset(DatasetSettings(name="file", path=path, eval_path=path))
    benchmark = open_benchmark(BenchmarkSettings(name="exam", path=path))
    return answers(data.evaluation()), answers(benchmark.problems()), benchmark.readings[0].notes


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("lab/sums:main", [1, 2, 3]),
        ("lab/sums:main:test", [8, 9]),
        (["lab/sums:hard", "lab/plain:test"], [2, 70]),
        ("hf://datasets/lab/plain/more/*.jsonl", [3]),
    ],
)
def test_an_id_names_a_config_and_a_split(served, path, expected):
    assert served[1](trained, path) == expected


def test_evaluation_takes_the_test_split_and_says_so(served):
    hub, call = served
    note = f"from the hub: lab/sums:main:test@{hub.commits['lab/sums']['main'][0]}"
    assert call(evaluated, "lab/sums:main") == ([8, 9], [8, 9], (note,))
    assert hub.downloads.count("main/test-0.parquet") == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("lab/sums", "has the configs main, hard. Name one, as in lab/sums:main"),
        ("lab/sums:main:dev", "no config or split 'dev'.*The splits of main: train, test"),
        ("lab/sums:main@v9", "no revision v9"),
        ("lab/typo", "no such file or folder, and no such data set on the hub"),
        ("lab/gated", "it is gated.*hf auth login"),
        ("lab/prose", "holds `text` data"),
    ],
)
def test_an_id_that_cannot_be_read_says_why(served, path, message):
    with pytest.raises(InputError, match=f"dataset.path: .*{message}"):
        served[1](trained, path)


def begun(file, out):
    """Does what a run does with its inputs, and returns the trial's id and the answers that a worker would read."""
    folder = Folder.create(out)
    sweep = folder.from_copies(folder.plan(SweepFile.read(file), True), True)
    folder.begin(folder.next_run(), sweep, None)
    (spec,) = sweep.specs.values()
    return spec.id, answers(read_problems(spec.dataset, "train")[1])


def resumed_on_a_new_machine(out):
    for part in "hub", "assets":
        shutil.rmtree(Path(os.environ["HF_HOME"]) / part)
    (spec,) = Folder(out).plan(Folder(out).source(), True).specs.values()
    return spec.id, answers(read_problems(spec.dataset, "train")[1])


def submitted(file, out):
    """A head is sent the pin that the user's machine has today."""
    source = SweepFile.read(file)
    return Folder(out).plan(replace(source, copies=make_sweep(source).files), True).trials[0].id


def planned_without_pauses(file):
    with patch("curricle_datasets.core.retries.PAUSES", ()):
        return make_sweep(SweepFile.read(file)).trials[0].id


def test_a_folder_keeps_to_the_commit_that_it_first_read(served, tmp_path):
    hub, call = served
    file, out = tmp_path / "sweep.yaml", tmp_path / "out"
    dataset = {"name": "file", "path": "lab/moving", "holdout": 0}
    file.write_text(json.dumps({"base": {"model": "a/b", "algorithm": "grpo", "dataset": dataset}}))
    commit = hub.push("lab/moving", {"train.jsonl": lines(1, 2)})
    first = call(begun, file, out)
    hub.push("lab/moving", {"train.jsonl": lines(5, 6)})
    assert first[1] == [1, 2] == call(trained, f"lab/moving@{commit}")
    assert call(begun, file, out) == first == call(resumed_on_a_new_machine, out)
    assert call(submitted, file, out) == first[0]
    (pin,) = out.glob("inputs/*/*")
    assert json.loads(pin.read_text())["commit"] == commit

    later = call(begun, file, tmp_path / "another")
    assert later[1] == [5, 6] and later[0] != first[0]
    with patch.object(hub, "down", True):
        assert call(planned_without_pauses, file) == later[0]
